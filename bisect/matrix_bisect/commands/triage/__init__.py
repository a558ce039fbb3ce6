"""`bisect triage`: a verdict for each failed test."""
