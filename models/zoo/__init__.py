"""The models: the default, baselines, five published systems, and your own."""
