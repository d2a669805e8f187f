"""Scores, comparisons and the run folder."""
