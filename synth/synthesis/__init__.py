"""Synthetic images: `planning` creates a `Plan` from labels, and `rendering` turns it into pixels."""
