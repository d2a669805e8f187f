"""The ALNN-EmR system."""
