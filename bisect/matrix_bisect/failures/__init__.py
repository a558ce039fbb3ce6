"""Signatures of failures: how they are made, and when two are the same."""
