"""From a recipe to files on disk: indexes, the resolver, environments, checkouts and builds."""
