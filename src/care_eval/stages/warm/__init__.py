"""A process that imports the libraries once, and forks each local job."""
