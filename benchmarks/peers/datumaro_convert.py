"""Convert a YOLO dataset to COCO, images included: python datumaro_convert.py DATASET OUT"""

import sys

from datumaro import Dataset

Dataset.import_from(sys.argv[1], "yolo").export(sys.argv[2], "coco_instances", save_media=True)
