"""The figures of prefix tasks."""
