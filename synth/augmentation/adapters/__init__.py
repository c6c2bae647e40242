"""Adapters for Albumentations and imgaug steps. Neither library is imported until a recipe names it."""
