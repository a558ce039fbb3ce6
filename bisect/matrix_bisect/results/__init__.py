"""What a run produced: the pytest plugin, signatures, and readers of logs and lists."""
