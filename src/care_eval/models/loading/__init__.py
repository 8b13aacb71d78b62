"""From a checkpoint's files to a network that is known to be whole."""
