"""Verify a balanced output from its files, with geometry code that is independent of the planner.

python -m benchmarks.audit DATASETS [NAME ...]    balance each dataset at 2,500 and print its statistics

The name `nested` stands for the dataset that `benchmarks.nested_dataset` draws.
"""

import argparse
import json
import math
import statistics
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import shapely
import yaml
from PIL import Image, ImageDraw
from shapely.affinity import affine_transform

import synth
from benchmarks.nested_dataset import draw_nested_dataset
from synth.core.dataset import TRAIN
from synth.datasets.loading import load_dataset

DATASET_NAMES = ("bccd", "aquarium", "chess", "ingredients", "football", "facade", "nested")
SEAM_DISTANCE = 2  # pixels; a box this close to a window's edge touches it


def read_manifest_entries(output_directory):
    """Return the entries of an output's `manifest.jsonl`."""
    return [
        json.loads(line) for line in (output_directory / "manifest.jsonl").read_text("utf-8").splitlines()
    ]


def read_label_rows(output_directory, entry):
    """Return the class id and coordinates of each YOLO row of one manifest entry."""
    path = output_directory / "labels" / Path(entry["file"]).relative_to("images").with_suffix(".txt")
    rows = [line.split() for line in path.read_text().splitlines()]
    return [(int(row[0]), np.array(row[1:], float)) for row in rows]


def count_train_objects(output_directory):
    """Count the objects in an output's train label files by class name."""
    names = yaml.safe_load((output_directory / "data.yaml").read_text("utf-8"))["names"]
    files = (output_directory / "labels/train").glob("*.txt")
    return Counter(names[int(line.split()[0])] for file in files for line in file.read_text().splitlines())


def to_pixel_box(coordinates, size):
    """Convert a YOLO row's normalized box or polygon to a pixel xyxy box; `size` is (width, height)."""
    if len(coordinates) == 4:
        return np.r_[coordinates[:2] - coordinates[2:] / 2, coordinates[:2] + coordinates[2:] / 2] * np.tile(
            size, 2
        )
    points = coordinates.reshape(-1, 2) * size
    return np.r_[points.min(axis=0), points.max(axis=0)]


def transform_shape(box, polygon, matrix, power=1.5):
    """Apply an affine `matrix` to `polygon`, or without one to the superellipse inscribed in `box`."""
    a, b, tx, c, d, ty = matrix
    if polygon is not None:
        return shapely.make_valid(affine_transform(polygon, [a, b, c, d, tx, ty]))
    x, y, w, h = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, (box[2] - box[0]) / 2, (box[3] - box[1]) / 2
    x, y = a * x + b * y + tx, c * x + d * y + ty
    w, h = ((abs(p * w) ** power + abs(q * h) ** power) ** (1 / power) for p, q in ((a, b), (c, d)))
    return shapely.box(x - w, y - h, x + w, y + h)


def get_layer_region(layer):
    """Return the canvas region of a manifest layer: its window, clipped to its outline."""
    window = shapely.box(*layer["window"])
    if not layer["outline"]:
        return window
    rings = (shapely.make_valid(shapely.Polygon(ring)) for ring in layer["outline"])
    return window & reduce(shapely.symmetric_difference, rings)


def touches_seam(box, window, canvas_size):
    """Return whether the xyxy `box` is within `SEAM_DISTANCE` of an edge of `window` inside the canvas."""
    is_seam = np.not_equal(window, (0, 0, *canvas_size))
    return bool((is_seam & (np.abs(np.subtract(box, window)) < SEAM_DISTANCE)).any())


def count_nested_objects(objects, inner_rows, outer_rows):
    """Count the `inner_rows` that lie at least 80% within one of `outer_rows` of twice their box area."""
    boxes = [shapely.box(*objects.box[rows].T) for rows in (inner_rows, outer_rows)]
    inner, outer = (
        np.where(shapely.is_missing(objects.polygon[rows]), row_boxes, objects.polygon[rows])
        for rows, row_boxes in zip((inner_rows, outer_rows), boxes, strict=True)
    )
    is_larger = shapely.area(boxes[1]) >= 2 * shapely.area(boxes[0])[:, None]
    rows, columns = np.nonzero(is_larger & shapely.intersects(boxes[0][:, None], boxes[1]))
    overlaps = shapely.area(shapely.intersection(inner[rows], outer[columns]))
    return len(set(rows[overlaps >= 0.8 * shapely.area(inner[rows])]))


@dataclass
class AuditResult:
    """The counts and label errors that an audit measured in one output."""

    before: Counter
    after: Counter
    reuse_counts: dict  # class name -> copies of each source object
    source_sizes: dict
    added_sizes: dict
    mislabeled_files: list
    truncated_count: int = 0  # Labeled objects that are under 90% visible.
    unlabeled_count: int = 0  # Objects that are over 10% visible, but too little for a label.
    seam_count: int = 0  # Labels that touch an edge of their tile other than the canvas border.
    repeated_count: int = 0  # Labels whose source object is already in the same image.
    orphan_count: int = 0  # Labels in tiles that lie within a source object which has no label there.
    max_synthetic_objects: int = 0
    max_source_objects: int = 0
    empty_fractions: tuple = ()

    def compute_statistics(self, target):
        """Return statistics of count accuracy, label quality and source reuse for a `target` count."""
        raised = [name for name, count in self.before.items() if 5 <= count < target]
        added = self.after.total() - self.before.total()
        doubled = [name for name in raised if 2 * self.before[name] < target]
        uses = {name: np.array(list(self.reuse_counts[name].values())) for name in doubled}
        mean_reuse = {name: math.ceil((target - self.before[name]) / self.before[name]) for name in doubled}
        sizes = [
            statistics.median(self.added_sizes[n]) / statistics.median(self.source_sizes[n]) for n in raised
        ]
        return {
            "lowest": min(self.after[name] for name in raised),
            "highest": max(self.after[name] for name in raised),
            "unwanted": sum(self.after[n] - self.before[n] for n in self.after if n not in raised) / added,
            "wrong labels": len(self.mislabeled_files),
            "under 90%": self.truncated_count / added,
            "at seam": self.seam_count / added,
            "repeated": self.repeated_count,
            "orphans": self.orphan_count,
            "slivers": self.unlabeled_count / added,
            "sources used": min(len(uses[name]) / self.before[name] for name in doubled),
            "fair shares": max(uses[name].max() / mean_reuse[name] for name in doubled),
            "effective": min(uses[n].sum() ** 2 / (uses[n] ** 2).sum() / self.before[n] for n in doubled),
            "smallest size": min(sizes),
            "largest size": max(sizes),
            "densest": self.max_synthetic_objects,
            "allowed": max(30, self.max_source_objects),
            "empty": statistics.fmean(self.empty_fractions or [0]),
        }


def audit_output(dataset, output_directory, min_visibility=0.25):
    """Recompute every synthetic label from the source dataset and the manifest, and compare the files."""
    source = load_dataset(dataset, {})
    objects = source.objects
    entries = read_manifest_entries(output_directory)
    object_rows_by_path = {
        path: range(*source.object_offsets[i : i + 2]) for i, path in enumerate(source.images.path)
    }
    size_by_path = dict(zip(source.images.path, source.images.size, strict=True))
    result = AuditResult(
        before=Counter(),
        after=count_train_objects(output_directory),
        reuse_counts=defaultdict(Counter),
        source_sizes=defaultdict(list),
        added_sizes=defaultdict(list),
        mislabeled_files=[],
    )
    result.max_source_objects = int(
        np.diff(source.object_offsets)[source.images.split == TRAIN].max(initial=0)
    )

    for entry in (entry for entry in entries if entry["split"] == "train"):
        with Image.open(output_directory / entry["file"]) as image:
            size = image.size
        rows = read_label_rows(output_directory, entry)
        boxes = [to_pixel_box(coordinates, size) for _, coordinates in rows]
        sizes = result.source_sizes if entry["kind"] == "original" else result.added_sizes
        for (class_id, _), box in zip(rows, boxes, strict=True):
            sizes[source.names[class_id]].append(math.sqrt((box[2] - box[0]) * (box[3] - box[1])) / max(size))
        if entry["kind"] == "original":
            result.before.update(source.names[class_id] for class_id, _ in rows)
            continue

        expected = []
        covered_area = 0.0
        regions = np.array([get_layer_region(layer) for layer in entry["layers"]])
        for depth, layer in enumerate(entry["layers"]):
            upper_regions = regions[depth + 1 :]
            region = regions[depth] - shapely.union_all(
                upper_regions[shapely.intersects(upper_regions, regions[depth])]
            )
            frame = shapely.box(0, 0, *size_by_path[layer["source"]])
            covered_area += (region & transform_shape(None, frame, layer["matrix"])).area
            labeled_rows, unlabeled_rows = [], []
            for row in object_rows_by_path[layer["source"]]:
                shape = transform_shape(objects.box[row], objects.polygon[row], layer["matrix"])
                visible_shape = shape & region
                visibility = visible_shape.area / shape.area
                (labeled_rows if visibility >= min_visibility else unlabeled_rows).append(row)
                if visibility >= min_visibility:
                    if entry["method"] == "tiles":
                        result.seam_count += touches_seam(visible_shape.bounds, layer["window"], size)
                    expected.append(
                        (layer["source"], objects.index[row], objects.cls[row], visible_shape.bounds)
                    )
                    result.reuse_counts[source.names[objects.cls[row]]][row] += 1
                    result.truncated_count += visibility < 0.9
                result.unlabeled_count += 0.1 < visibility < min_visibility
            if entry["method"] == "tiles":
                result.orphan_count += count_nested_objects(objects, labeled_rows, unlabeled_rows)

        result.repeated_count += len(expected) - len({label[:2] for label in expected})
        actual = [
            (o["source"], o["index"], class_id)
            for o, (class_id, _) in zip(entry["objects"], rows, strict=True)
        ]
        is_same_objects = actual == [label[:3] for label in expected]
        if not is_same_objects or not np.allclose(boxes, [label[3] for label in expected], atol=0.05):
            result.mislabeled_files.append(entry["file"])
        result.max_synthetic_objects = max(result.max_synthetic_objects, len(rows))
        if entry["method"] == "tiles":
            result.empty_fractions += (1 - covered_area / math.prod(size),)
    return result


def write_contact_sheet(output_directory, path, columns=5, rows=3, cell_size=380):
    """Save a grid of evenly spaced synthetic images, with their boxes, to `path`."""
    entries = [entry for entry in read_manifest_entries(output_directory) if entry["kind"] != "original"]
    sheet = Image.new("RGB", (columns * cell_size, rows * cell_size), "white")
    for index, position in enumerate(np.linspace(0, len(entries) - 1, columns * rows).astype(int)):
        with Image.open(output_directory / entries[position]["file"]) as image:
            image.thumbnail((cell_size - 6, cell_size - 6))
            for class_id, coordinates in read_label_rows(output_directory, entries[position]):
                box = to_pixel_box(coordinates, image.size).tolist()
                ImageDraw.Draw(image).rectangle(box, outline=f"hsv({class_id * 137 % 360},100%,100%)")
            sheet.paste(image, (index % columns * cell_size, index // columns * cell_size))
    sheet.save(path)


def main():
    """Balance and audit each dataset, and print its statistics."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("names", nargs="*", default=DATASET_NAMES)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--sheets", type=Path, help="an existing directory for one contact sheet per dataset")
    args = parser.parse_args()
    for name in args.names:
        with tempfile.TemporaryDirectory() as temporary_directory:
            dataset, output_directory = args.datasets / name, Path(temporary_directory, "out")
            if name == "nested":
                dataset = draw_nested_dataset(Path(temporary_directory, name))
            result = synth.balance(
                dataset, target=2500, method=args.method, recipe=args.recipe, out=output_directory
            )
            values = audit_output(dataset, output_directory).compute_statistics(2500)
            if args.sheets:
                write_contact_sheet(output_directory, args.sheets / f"{name}.png")
        print(
            name,
            result.images_by_method,
            ", ".join(f"{key} {round(value, 3)}" for key, value in values.items()),
        )


if __name__ == "__main__":
    main()
