"""Parquet files, manifests, locks, and the rule for replacing a file."""
