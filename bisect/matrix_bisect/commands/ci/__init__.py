"""`bisect init` and `bisect export`: files for a CI system."""
