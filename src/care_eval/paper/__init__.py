"""The parts of a paper, made from a study's tables: chosen tables and figures, numbers, methods and a report."""
