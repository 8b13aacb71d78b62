"""The built-in strategies, a file for each family of methods."""
