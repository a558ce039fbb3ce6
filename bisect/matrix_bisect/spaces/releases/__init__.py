"""The releases of one package."""
