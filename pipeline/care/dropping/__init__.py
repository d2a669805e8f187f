"""`store drop`: remove clips or speakers for good, or a feature's name, or a dataset."""
