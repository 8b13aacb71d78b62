"""Tasks whose answers are marked: GSM8K, HellaSwag and HumanEval."""
