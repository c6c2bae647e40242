"""The renderer, which turns a plan into image files. Start at `renderer.py`."""
