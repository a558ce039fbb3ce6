"""Container images: the tags between two of them, and then what two neighbours hold."""
