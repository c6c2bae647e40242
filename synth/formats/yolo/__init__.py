"""Read and write YOLO text labels and data.yaml."""
