"""Tables as people save them, and CSV that is safe to open."""
