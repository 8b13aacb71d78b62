"""Downloads and prompts, on the submitting host."""
