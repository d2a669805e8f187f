"""Face crops, frame selection and image steps."""
