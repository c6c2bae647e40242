"""Read and write Pascal VOC labels."""
