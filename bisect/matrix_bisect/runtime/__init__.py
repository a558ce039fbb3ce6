"""One run of one command: its id, its scheduler, and what it may reuse."""
