"""Scores from texts: the English filter, MAUVE, perplexity, diversity, and the tests of generated code."""
