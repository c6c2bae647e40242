"""Find the images, label files and splits of a dataset."""
