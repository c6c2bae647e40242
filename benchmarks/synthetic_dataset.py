"""Compare one worker's images per CPU second: `SyntheticDataset` against an Albumentations dataset.

    python -m benchmarks.synthetic_dataset DATASETS

Both return float32 tensors of the same transformed whole images, in the same shuffled order. synth's time
includes planning the epoch and starting with an empty cache. Original images are not timed.
"""

import argparse
import statistics
import time
from pathlib import Path

import albumentations as A
import cv2
import numpy as np
import torch
from albumentations.pytorch import ToTensorV2

import synth
from synth.augmentation.recipe import load_recipe

TARGET_BY_DATASET = {"bccd": {"Platelets": 900}, "aquarium": 500, "football": {"ball": 200}}


def build_transforms(recipe_name):
    """Return the Albumentations equivalent of a built-in recipe, with blur kernels no wider than synth's."""
    degrees = {"aerial": 30, "default": 10}[recipe_name]
    geometric = [
        A.Affine((0.8, 1.2), (-0.1, 0.1), rotate=(-degrees, degrees), keep_ratio=True, fill=114, p=1),
        A.HorizontalFlip(p=0.5),
    ]
    if recipe_name == "aerial":
        return [
            *geometric,
            A.VerticalFlip(p=0.5),
            A.GaussianBlur(blur_limit=(3, 3), sigma_limit=(0.28, 1), p=0.72),
            A.GaussNoise(std_range=(0, 0.05), per_channel=True, p=1),
        ]
    return [
        *geometric,
        A.GaussianBlur(blur_limit=(3, 3), sigma_limit=(0.3, 0.8), p=0.1),
        A.GaussNoise(std_range=(2 / 255, 6 / 255), per_channel=False, p=0.1),
        A.RandomBrightnessContrast(0.08, 0, p=0.2),
    ]


class AlbumentationsDataset:
    """The usual map-style dataset: sample `i` decodes and augments image `source_rows[i]` of `dataset`."""

    def __init__(self, dataset, source_rows, recipe_name):
        self.dataset = dataset
        self.source_rows = source_rows
        min_visibility = load_recipe(recipe_name).min_visibility
        boxes = A.BboxParams(
            "pascal_voc", min_visibility=min_visibility, clip=True, check_each_transform=False
        )
        steps = [*build_transforms(recipe_name), A.ToFloat(), ToTensorV2()]
        self.pipeline = A.Compose(steps, bbox_params=boxes, seed=0)

    def __getitem__(self, index):
        dataset, row = self.dataset, self.source_rows[index]
        rows = slice(*dataset.object_offsets[row : row + 2])
        rgb = cv2.imread(str(dataset.root / dataset.images.path[row]), cv2.IMREAD_COLOR_RGB)
        boxes = np.column_stack([dataset.objects.box[rows], dataset.objects.cls[rows] + 1]).astype(np.float32)
        augmented = self.pipeline(image=rgb, bboxes=boxes)
        boxes = torch.from_numpy(augmented["bboxes"]).reshape(-1, 5)
        return augmented["image"], {"boxes": boxes[:, :4], "labels": boxes[:, 4].long()}


def measure_rate(dataset, indices, epoch=None):
    """Return the samples per CPU second over `indices`, including `set_epoch` if `epoch` is not None."""
    start_time = time.process_time()
    if epoch is not None:
        dataset.set_epoch(epoch)
    for index in indices.tolist():
        dataset[index]
    return len(indices) / (time.process_time() - start_time)


def main():
    """Print one table row per dataset and recipe, with medians of alternating rounds."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="directory of the public datasets")
    parser.add_argument("names", nargs="*", default=list(TARGET_BY_DATASET))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    print("| Dataset | Recipe | Images | synth | Albumentations | Ratio |\n|---|---|--:|--:|--:|--:|")
    for name in arguments.names:
        for recipe in ("aerial", "default"):
            synthetic = synth.SyntheticDataset(
                arguments.directory / name, target=TARGET_BY_DATASET[name], method="image", recipe=recipe
            )
            balance_plan = synthetic._balance_plan
            source_rows = balance_plan.planning_result.plan.get_first_sources()
            peer = AlbumentationsDataset(balance_plan.dataset, source_rows, recipe)
            order = np.random.default_rng(0).permutation(len(source_rows))
            rates = [
                (measure_rate(synthetic, order - len(order), epoch), measure_rate(peer, order))
                for epoch in range(1, arguments.rounds + 1)
            ]
            rate, peer_rate = map(statistics.median, zip(*rates, strict=True))
            cells = f"{len(order)} | {rate:.0f} | {peer_rate:.0f} | {rate / peer_rate:.1f}×"
            print(f"| {name} | {recipe} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
