"""Writing output directories atomically."""
