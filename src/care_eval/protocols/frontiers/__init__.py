"""Generative Frontiers: perplexity against entropy, over token_temp."""
