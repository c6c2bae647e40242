"""Runs rendering and training on a Ray cluster."""
