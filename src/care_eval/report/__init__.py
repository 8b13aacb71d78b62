"""Tables and figures for people. The numbers come from `analysis`."""
