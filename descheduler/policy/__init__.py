"""Reads and validates policy files and scheduler configurations."""
