"""Tasks whose answers are marked: the built-in ones, a user's own, and lm-eval's."""
