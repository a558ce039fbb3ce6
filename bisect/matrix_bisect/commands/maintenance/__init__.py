"""Commands that look at this machine and at its history."""
