"""Transcripts, and features of them."""
