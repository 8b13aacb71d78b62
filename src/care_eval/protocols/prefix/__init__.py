"""CaRE's own protocol: continuing prefixes, and comparing the texts with human ones."""
