"""Load a dataset with one library, and print the CPU seconds and the boxes as JSON.

python label_readers.py LIBRARY FORMAT WARM_UP_DATASET DATASET
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Rows = Iterator[tuple[str, str, Any]]  # the image path, the class name and the xyxy box


def load_with_synth(format_name: str, root: Path) -> Callable[[], Rows]:
    """Detect the format and read the dataset. Return a function that lists its boxes."""
    from synth.formats import read_dataset

    dataset = read_dataset(root)
    assert dataset.source_format == format_name
    objects = dataset.objects
    names = [dataset.names[cls] for cls in objects.cls]
    return lambda: zip(dataset.images.path[objects.image], names, objects.box, strict=True)


def load_with_globox(format_name: str, root: Path) -> Callable[[], Rows]:
    """Read the dataset. Return a function that lists its boxes."""
    from globox import AnnotationSet

    annotations = {
        "labelme": lambda: AnnotationSet.from_labelme(root / "labels"),
        "cvat": lambda: AnnotationSet.from_cvat(root / "annotations.xml"),
        "open-images": lambda: AnnotationSet.from_openimage(
            root / "train-annotations-bbox.csv", image_folder=root / "images"
        ),
    }[format_name]()
    return lambda: ((item.image_id, box.label, box.ltrb) for item in annotations for box in item.boxes)


def load_with_supervision(format_name: str, root: Path) -> Callable[[], Rows]:
    """Read the dataset. Return a function that lists its boxes."""
    from supervision import DetectionDataset

    labels = {"labelme": "labels", "createml": "_annotations.createml.json"}[format_name]
    dataset = getattr(DetectionDataset, f"from_{format_name}")(str(root / "images"), str(root / labels))
    return lambda: (
        (path, dataset.classes[cls], box)
        for path, detections in dataset.annotations.items()
        for cls, box in zip(detections.class_id, detections.xyxy, strict=True)
    )


def load_with_datumaro(format_name: str, root: Path) -> Callable[[], Rows]:
    """Read the dataset. Return a function that lists its boxes."""
    import datumaro

    source, importer = {"cvat": (root / "annotations.xml", "cvat"), "kitti": (root, "kitti_detection")}[
        format_name
    ]
    dataset = datumaro.Dataset.import_from(str(source), importer)
    items = list(dataset)
    names = dataset.categories()[datumaro.AnnotationType.label]
    return lambda: (
        (item.id, names[box.label].name, box.points) for item in items for box in item.annotations
    )


def main() -> None:
    """Time the second of two loads, so that no import is measured."""
    library, format_name, warm_up_root, root = sys.argv[1:]
    load = globals()[f"load_with_{library}"]
    load(format_name, Path(warm_up_root))
    start_time = time.process_time()
    list_rows = load(format_name, Path(root))
    seconds = time.process_time() - start_time
    rows = [
        [Path(path).stem, name, *(round(float(value), 2) for value in box)] for path, name, box in list_rows()
    ]
    print(json.dumps({"seconds": seconds, "rows": rows}))


if __name__ == "__main__":
    main()
