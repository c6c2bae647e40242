"""Array functions on boxes, oriented boxes and polygons."""
