"""What planning knows of plug-ins, without running them."""
