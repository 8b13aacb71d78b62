"""Running what a user's plug-in file defines."""
