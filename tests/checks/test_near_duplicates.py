import cv2
import numpy as np
import pytest

import synth
from synth.checks.near_duplicates import NearDuplicateSearch
from synth.datasets.loading import load_and_split, load_dataset
from tests.checks.builders import (
    get_split_by_path,
    make_label_rows,
    make_smooth_image,
    read_manifest_entries,
    write_labelled_image,
    write_yolo_dataset,
)

VARIANTS = {
    "resaved.png": lambda pixels: pixels,
    "compressed.jpg": lambda pixels: cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 60])[
        1
    ].tobytes(),
    "smaller.webp": lambda pixels: cv2.resize(pixels, (63, 41), interpolation=cv2.INTER_AREA),
    "stretched.jpg": lambda pixels: cv2.resize(pixels, (531, 531)),
    "mirrored.jpg": lambda pixels: pixels[:, ::-1],
    "flipped.png": lambda pixels: pixels[::-1],
    "turned.jpg": np.rot90,
}


def get_leaked_files(findings):
    return [finding.file for finding in findings if finding.kind == "train-leak"]


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("labels", [make_label_rows(77, [1]), None])
def test_train_image_with_a_near_duplicate_in_val_is_excluded(tmp_path, name, labels):
    write_yolo_dataset(tmp_path, train=4, val=1)
    write_labelled_image(tmp_path, "val", name, VARIANTS[name](make_smooth_image(1)), labels)
    dataset = load_dataset(tmp_path, {})
    assert get_leaked_files(dataset.findings) == ["images/train/1.jpg"]
    assert len(dataset.images) == 5 and f"images/val/{name}" in dataset.images.path


def test_chroma_subsampling_of_a_small_saturated_image_does_not_hide_its_copy(tmp_path):
    for seed in range(8):
        pixels = make_smooth_image(seed, (160, 120)) // 2 + 60
        pixels[31 + seed : 47 + seed, 51:67], pixels[71:87, 91 + seed : 107 + seed] = (0, 0, 255), (0, 255, 0)
        smaller = cv2.resize(pixels, (80, 60), interpolation=cv2.INTER_AREA)
        write_labelled_image(tmp_path, "train", f"{seed}.png", pixels, make_label_rows(seed))
        write_labelled_image(tmp_path, "val", f"{seed}.jpg", smaller, make_label_rows(seed + 50))
    assert len(get_leaked_files(load_dataset(tmp_path, {}).findings)) == 8


def test_faint_object_before_a_fixed_camera_is_no_near_duplicate(tmp_path):
    for split, x in {"train": 20, "val": 100}.items():
        pixels = make_smooth_image(99, (160, 120)) // 2
        pixels[40:60, x : x + 20] += 12
        write_labelled_image(tmp_path, split, "a.png", pixels, make_label_rows(x))
    assert len(load_dataset(tmp_path, {}).images) == 2


def test_object_that_changes_only_its_color_is_no_near_duplicate(tmp_path):
    for split, color in {"train": (0, 0, 255), "val": (0, 130, 0)}.items():  # of equal luma
        pixels = make_smooth_image(99, (480, 320))
        pixels[100:116, 200:216] = color
        write_labelled_image(tmp_path, split, "a.png", pixels, make_label_rows(len(split)))
    assert len(load_dataset(tmp_path, {}).images) == 2


def test_excluded_near_duplicate_is_never_a_source(tmp_path):
    directory = write_yolo_dataset(tmp_path / "data", train=8, val=1)
    write_labelled_image(directory, "val", "a.png", make_smooth_image(4)[:, ::-1], make_label_rows(77))
    result = synth.balance(directory, target={"b": 6}, out=tmp_path / "out")
    sources = {path for entry in read_manifest_entries(result.out) for path in entry["sources"]}
    assert result.synthetic_images and "images/train/4.jpg" not in sources


def test_near_duplicates_are_drawn_into_one_split(tmp_path):
    write_yolo_dataset(tmp_path, unsplit=len(VARIANTS))
    for seed, (name, transform) in enumerate(VARIANTS.items(), 1):
        write_labelled_image(
            tmp_path, "", name, transform(make_smooth_image(seed)), make_label_rows(-seed % 99)
        )
    splits = get_split_by_path(load_and_split(tmp_path, {"split": "50/50"}, seed=0))
    assert set(splits.values()) == {0, 1}
    for seed, name in enumerate(VARIANTS, 1):
        assert splits[f"images/{name}"] == splits[f"images/{seed}.jpg"]


@pytest.mark.parametrize("brightness", [1, 0.1])
def test_small_object_before_a_fixed_camera_is_no_near_duplicate(tmp_path, brightness):
    for index, split in enumerate(["train", "train", "val"]):
        pixels, x = make_smooth_image(99, (960, 640)), 100 + 300 * index
        pixels[300:308, x : x + 8] ^= 128
        labels = [(0, (x + 4) / 960, 304 / 640, 8 / 960, 8 / 640)]
        write_labelled_image(tmp_path, split, f"{index}.jpg", (pixels * brightness).astype(np.uint8), labels)
    assert sorted(load_dataset(tmp_path, {}).images.group_id) == [0, 1, 2]


def test_clusters_of_copies_merge_after_a_linear_number_of_comparisons(tmp_path, monkeypatch):
    for index in range(60):
        pixels = make_smooth_image(1) // 2 + 2 * (index % 2)
        pixels[index, 0] += 1
        write_labelled_image(tmp_path, "", f"{index}.png", pixels, make_label_rows(index))
    pairs, compare = [], NearDuplicateSearch._is_near_duplicate
    monkeypatch.setattr(
        NearDuplicateSearch, "_is_near_duplicate", lambda *arguments: pairs.append(0) or compare(*arguments)
    )
    assert set(load_dataset(tmp_path, {}).images.group_id) == {0}
    assert 59 <= len(pairs) <= 4 * 60


def test_public_fixed_camera_loses_only_repeated_shots_of_one_position(datasets_directory):
    assert len(get_leaked_files(load_dataset(datasets_directory / "chess", {}).findings)) == 4
