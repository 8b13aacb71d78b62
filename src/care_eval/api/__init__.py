"""What the commands and a notebook both call. docs/python.md has examples."""
