"""Recipes: YAML that sets features' options and wires them together."""
