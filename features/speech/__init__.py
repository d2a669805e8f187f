"""Features from speech encoders."""
