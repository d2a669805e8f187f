"""Faces as people can read them: expression, landmarks, blendshapes and head pose."""
