"""From requirements to exact files."""
