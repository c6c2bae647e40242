"""Run Ultralytics' scan of images and labels before training: python ultralytics_scan.py DATASET"""

import sys
from pathlib import Path

import yaml
from ultralytics.data import YOLODataset

root = Path(sys.argv[1])
data = yaml.safe_load((root / "data.yaml").read_text()) | {"channels": 3}
for images in (root / "images").iterdir():
    YOLODataset(str(images), augment=False, data=data)
    (root / f"labels/{images.name}.cache").unlink()
