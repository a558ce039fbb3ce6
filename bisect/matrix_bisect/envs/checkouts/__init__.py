"""Git repositories, and our own checkouts of them."""
