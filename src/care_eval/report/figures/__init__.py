"""The figures that all protocols share."""
