"""Size limits, set well above real use, so that oversized input is rejected early."""

MAX_IMAGE_PIXELS = 175_000_000  # just under what Pillow, and so the trainer, will open
MAX_IMAGE_BYTES = 1 << 30
MAX_LABEL_BYTES = 4 << 30  # one COCO or CSV file
MAX_SMALL_FILE_BYTES = 256 << 20  # one label file of one image, a list of names or a split list
MAX_CONFIG_BYTES = 4 << 20  # one data.yaml
MAX_ARCHIVE_RATIO = 100  # extracted to compressed bytes, for a zip that expands beyond MAX_IMAGE_BYTES
MAX_DIRECTORY_DEPTH = 40
MAX_DATASET_FILES = 20_000_000
MAX_CLASSES = 100_000
MAX_KEYPOINTS = 1_000  # per object
MAX_OUTPUT_BYTES = 4 * 10**12  # one output directory
