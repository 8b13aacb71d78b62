"""A folder for each protocol, with its tasks, scorers, tables and figures."""
