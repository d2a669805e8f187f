"""Frozen networks: their weights, their runtime, and those that take images."""
