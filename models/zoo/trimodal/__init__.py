"""The face, speech and text system."""
