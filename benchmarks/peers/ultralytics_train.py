"""`yolo train` or `yolo val`, with a given thread count: ultralytics_train.py THREADS MODE KEY=VALUE ..."""

import sys

from ultralytics.cfg import entrypoint
from ultralytics.utils import torch_utils

torch_utils.NUM_THREADS = int(sys.argv.pop(1))  # Ultralytics leaves one core idle otherwise.
entrypoint()
