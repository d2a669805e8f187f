"""Signal features of sound."""
