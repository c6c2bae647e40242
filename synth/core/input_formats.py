"""The label formats that synth reads. The CLI imports this table, so it imports nothing heavy."""

from typing import NamedTuple


class InputFormat(NamedTuple):
    """Describes one label format."""

    display_name: str
    module: str  # under `synth.formats`
    suffixes: str  # of its label files, separated by spaces
    expected_content: str  # for the error about a file that no format recognizes


# In order of preference, for a dataset that has several.
INPUT_FORMATS = {
    "yolo": InputFormat("YOLO", "yolo.labels", "txt", "rows of a class id and coordinates, a file per image"),
    "coco": InputFormat("COCO", "coco.labels", "json", "`images`, `annotations` and `categories`"),
    "voc": InputFormat("VOC", "voc.labels", "xml", "<annotation>, in a file named as its image"),
    "csv": InputFormat(
        "CSV", "csv.labels", "csv tsv", "the columns filename, class, xmin, ymin, xmax and ymax"
    ),
    "labelme": InputFormat("LabelMe", "readers.labelme", "json", "`shapes`"),
    "cvat": InputFormat("CVAT", "readers.cvat", "xml", "<annotations> with <image> or <track>"),
    "label-studio": InputFormat("Label Studio", "readers.label_studio", "json csv tsv", "exported tasks"),
    "createml": InputFormat("Create ML", "readers.createml", "json", "`annotations` with `coordinates`"),
    "ndjson": InputFormat("Ultralytics NDJSON", "readers.ndjson", "ndjson jsonl", "a `dataset` record"),
    "kitti": InputFormat("KITTI", "readers.kitti", "txt", "rows of a class name and 14 numbers"),
    "visdrone": InputFormat("VisDrone", "readers.visdrone", "txt", "rows of 8 integers"),
    "open-images": InputFormat("Open Images", "readers.open_images", "csv", "`ImageID` and `LabelName`"),
}
