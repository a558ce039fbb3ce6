"""Virtual environments: how they are made, kept and entered."""
