"""Matrix, run, triage and sweep. They report progress as events, and never print."""
