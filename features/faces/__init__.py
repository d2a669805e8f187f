"""Finding and following one face."""
