"""`bisect matrix` and `bisect lock`: the cells of a matrix."""
