"""Package indexes: where they are, and what they list."""
