"""Wheels that are built from a checkout."""
