"""Accuracy, and the metrics of plug-ins, against the passes that they cost."""
