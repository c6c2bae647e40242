"""Read and write CSV labels."""
