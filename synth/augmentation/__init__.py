"""Recipes and the transforms that they name."""
