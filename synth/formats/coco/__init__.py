"""Read and write COCO JSON labels."""
