"""Convert a YOLO dataset to COCO, images included: python supervision_convert.py DATASET OUT"""

import sys
from pathlib import Path

from supervision import DetectionDataset

root, output_directory = map(Path, sys.argv[1:3])
for images in (root / "images").iterdir():
    dataset = DetectionDataset.from_yolo(str(images), f"{root}/labels/{images.name}", f"{root}/data.yaml")
    dataset.as_coco(f"{output_directory}/{images.name}", f"{output_directory}/{images.name}.json")
