"""Recipes: YAML that sets features' options and wires them together."""

from .reading import built_in_recipes, load_recipe

__all__ = ["built_in_recipes", "load_recipe"]
