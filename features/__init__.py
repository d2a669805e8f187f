"""Decoding, faces, frame selection, audio, text, frozen networks and recipes."""

from .catalogue import catalogue
from .recipes.reading import built_in_recipes, load_recipe

__all__ = ["built_in_recipes", "catalogue", "load_recipe"]
