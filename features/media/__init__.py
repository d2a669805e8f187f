"""Decoding through PyAV, streamed, on one clock."""
