"""The only package that imports Ultralytics or torch."""
