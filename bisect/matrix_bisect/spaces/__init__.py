"""Two ends in, candidates out."""
