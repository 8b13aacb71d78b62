"""Runs the Snakefile, locally or on a cluster. Every use of Snakemake's internals is here."""
