"""From a stored dataset to labels, folds and batches."""
