"""`bisect sweep`: a night's matrix, held against history."""
