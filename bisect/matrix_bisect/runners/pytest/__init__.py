"""pytest, through a plugin of our own."""
