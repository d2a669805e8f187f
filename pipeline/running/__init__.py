"""Planning an extraction, and running its units in worker processes."""
