"""Names of earlier releases that the package no longer needs, derived from what took their place."""
