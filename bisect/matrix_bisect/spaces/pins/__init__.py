"""The pins that differ between two environments."""
