"""The Grey Wolf system."""
