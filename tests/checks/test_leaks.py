import shutil
from pathlib import Path

import numpy as np
import pytest

import synth
from synth.checks import groups
from synth.core.dataset import TRAIN
from synth.datasets.loading import load_and_split, load_dataset
from synth.formats import read_dataset
from tests.checks.builders import (
    get_finding_kinds,
    get_split_by_path,
    make_label_rows,
    make_smooth_image,
    read_manifest_entries,
    write_labelled_image,
    write_yolo_dataset,
)


@pytest.fixture
def dataset_directory(tmp_path):
    return write_yolo_dataset(tmp_path / "data", train=12, val=3)


def count_groups(dataset, prefix):
    images = dataset.images
    return len(
        {group_id for path, group_id in zip(images.path, images.group_id, strict=True) if prefix in path}
    )


def add_video(root, get_split, count=6):
    """Write `count` frames from a camera that pans by four pixels per frame."""
    scene = make_smooth_image(99, (200, 64))
    for frame in range(count):
        labels = [(0, (50 - 4 * frame) / 96, 0.5, 0.3, 0.3), (1, (40 - 4 * frame) / 96, 0.3, 0.2, 0.2)]
        write_labelled_image(
            root, get_split(frame), f"frame{frame + 7}.jpg", scene[:, 4 * frame : 4 * frame + 96], labels
        )


def test_train_copy_of_a_val_image_is_excluded_and_never_a_source(dataset_directory, tmp_path):
    write_labelled_image(
        dataset_directory,
        "train",
        "leak.jpg",
        (dataset_directory / "images/val/13.jpg").read_bytes(),
        make_label_rows(1, [1] * 9),
    )
    result = synth.balance(dataset_directory, target=40, out=tmp_path / "out")
    (finding,) = (finding for finding in result.findings if finding.severity == "repair")
    assert (finding.kind, finding.file) == ("train-leak", "images/train/leak.jpg")
    sources = {path for entry in read_manifest_entries(result.out) for path in entry["sources"]}
    assert "images/val/13.jpg" in sources and "images/train/leak.jpg" not in sources


def test_resplit_keeps_both_copies_in_one_split(dataset_directory):
    write_labelled_image(
        dataset_directory,
        "train",
        "leak.jpg",
        (dataset_directory / "images/val/13.jpg").read_bytes(),
        make_label_rows(1),
    )
    split = get_split_by_path(load_and_split(dataset_directory, {"resplit": True, "split": "50/50"}, seed=0))
    assert split["images/train/leak.jpg"] == split["images/val/13.jpg"]


def test_unlabelled_copy_is_dropped_from_train_and_noted_in_val(dataset_directory):
    write_labelled_image(
        dataset_directory,
        "train",
        "1 - Copy.jpg",
        (dataset_directory / "images/train/1.jpg").read_bytes(),
        None,
    )
    write_labelled_image(
        dataset_directory, "val", "13 - Copy.jpg", (dataset_directory / "images/val/13.jpg").read_bytes(), []
    )
    write_labelled_image(dataset_directory, "train", "background.jpg", make_smooth_image(50), None)
    result = load_dataset(dataset_directory, {})
    flagged = {
        (finding.file, finding.severity) for finding in result.findings if finding.kind == "unlabelled-copy"
    }
    assert flagged == {("images/train/1 - Copy.jpg", "repair"), ("images/val/13 - Copy.jpg", "note")}
    assert len(result.images) == 17 and "images/train/1 - Copy.jpg" not in result.images.path


def test_files_of_one_length_that_differ_in_one_byte_are_not_copies(dataset_directory):
    pixels = make_smooth_image(70)
    write_labelled_image(dataset_directory, "train", "a.bmp", pixels, make_label_rows(70))
    pixels[0, 0, 0] ^= 1
    write_labelled_image(dataset_directory, "val", "b.bmp", pixels, make_label_rows(71))
    (finding,) = synth.validate(dataset_directory).findings
    assert finding.message == "a near-duplicate of images/val/b.bmp in val"


def test_augmented_copies_form_one_group_and_split_overlap_is_noted(dataset_directory):
    for seed, split in enumerate(["train", "train", "val"], 50):
        write_labelled_image(
            dataset_directory,
            split,
            f"shot_jpg.rf.{seed:032x}.jpg",
            make_smooth_image(seed),
            make_label_rows(seed),
        )
    write_labelled_image(
        dataset_directory, "val", f"shot2_jpg.rf.{1:032x}.jpg", make_smooth_image(60), make_label_rows(60)
    )
    result = load_dataset(dataset_directory, {})
    assert (count_groups(result, "shot_"), count_groups(result, "shot"), len(result.images)) == (1, 2, 19)
    assert get_finding_kinds(synth.validate(dataset_directory).findings) == ["splits-share-siblings"]


def test_video_frames_form_one_group_and_split_overlap_is_noted(dataset_directory):
    add_video(dataset_directory, lambda frame: "val" if frame == 3 else "train")
    assert count_groups(load_dataset(dataset_directory, {}), "frame") == 1
    (finding,) = synth.validate(dataset_directory).findings
    assert (finding.kind, finding.file) == ("splits-share-frames", "images/val/frame10.jpg")


@pytest.mark.parametrize("seed", range(3))
def test_frames_are_drawn_into_one_split(tmp_path, seed):
    add_video(write_yolo_dataset(tmp_path, unsplit=14), lambda frame: "")
    result = load_and_split(tmp_path, {"split": "50/50"}, seed=seed)
    assert len({split for path, split in get_split_by_path(result).items() if "frame" in path}) == 1


def test_fixed_camera_or_equal_labels_alone_form_no_group(dataset_directory):
    for seed in range(5):
        board, x = make_smooth_image(99), 10 + 16 * seed
        board[28:36, x - 4 : x + 4] = 0
        write_labelled_image(
            dataset_directory,
            "val" if seed else "train",
            f"board{seed}.jpg",
            board,
            [(0, x / 96, 0.5, 8 / 96, 8 / 64)],
        )
        write_labelled_image(
            dataset_directory,
            "train",
            f"centred{seed}.jpg",
            make_smooth_image(50 + seed),
            [(0, 0.5, 0.5, 0.8, 0.8)],
        )
    result = load_dataset(dataset_directory, {})
    assert (count_groups(result, "board"), count_groups(result, "centred")) == (5, 5)
    assert not synth.validate(dataset_directory).findings


def test_renamed_resized_copy_joins_the_group_of_its_original(dataset_directory):
    write_labelled_image(
        dataset_directory, "train", "x_large.jpg", make_smooth_image(80, (192, 128)), make_label_rows(80)
    )
    write_labelled_image(
        dataset_directory, "train", "0_small.png", make_smooth_image(80), make_label_rows(80)
    )
    assert count_groups(load_dataset(dataset_directory, {}), "_") == 1


def test_unsplit_image_grouped_with_a_val_image_is_excluded_from_train(dataset_directory):
    write_labelled_image(
        dataset_directory, "val", f"shot_jpg.rf.{1:032x}.jpg", make_smooth_image(50), make_label_rows(50)
    )
    write_labelled_image(
        dataset_directory, "train", f"shot_jpg.rf.{2:032x}.jpg", make_smooth_image(51), make_label_rows(51)
    )
    dataset = load_dataset(dataset_directory, {})
    dataset.images.split[np.array(["train/shot" in path for path in dataset.images.path])] = -1
    result = load_and_split(dataset, {}, seed=0)
    assert (result.images.split == TRAIN).sum() == 12 and "train-leak" in get_finding_kinds(result.findings)


@pytest.mark.parametrize("method", ["auto", "image", "duplicate"])
def test_synth_output_has_no_findings_and_only_its_originals_are_loaded(dataset_directory, tmp_path, method):
    first = synth.balance(dataset_directory, target={"b": 30}, method=method, out=tmp_path / "first")
    assert first.synthetic_images and not synth.validate(first.out).findings
    converted = synth.convert(first.out, format="coco", out=tmp_path / "coco")
    assert converted.images["train"] == 12 + first.synthetic_images
    for source in (first.out, first.out / "data.yaml", first.out / "train.csv", converted.out):
        reloaded = load_and_split(source, {"resplit": True}, seed=0)
        assert 12 <= len(reloaded.images) <= 15 and not any("synth_" in path for path in reloaded.images.path)


def test_source_image_moved_to_val_is_reported_as_a_leak(dataset_directory, tmp_path):
    out = synth.balance(dataset_directory, target={"b": 30}, method="image", out=tmp_path / "out").out
    generated_files = [
        entry["file"] for entry in read_manifest_entries(out) if entry["sources"] == ["images/train/4.jpg"]
    ][1:]
    shutil.move(out / "images/train/4.jpg", out / "images/val")
    shutil.move(out / "labels/train/4.txt", out / "labels/val")
    assert (
        generated_files
        and [finding.file for finding in synth.validate(out).findings if finding.kind == "train-leak"]
        == generated_files
    )


def test_a_generated_image_moved_to_val_is_found(dataset_directory, tmp_path):
    out = synth.balance(dataset_directory, target={"b": 30}, method="image", out=tmp_path / "out").out
    shutil.move(out / "images/train/synth_000000.jpg", out / "images/val")
    shutil.move(out / "labels/train/synth_000000.txt", out / "labels/val")
    assert [finding.file for finding in synth.validate(out).findings] == ["images/val/synth_000000.jpg"]


def test_foreign_manifest_is_ignored_and_a_damaged_one_is_rejected(dataset_directory, tmp_path):
    (dataset_directory / "manifest.jsonl").write_text('{"source-ref": "1.jpg"}\n')
    out = synth.convert(dataset_directory, out=tmp_path / "out").out
    (out / "manifest.jsonl").write_bytes((out / "manifest.jsonl").read_bytes()[:-20])
    with pytest.raises(synth.DataError, match=r"manifest\.jsonl:15"):
        load_dataset(out, {})


def test_grouping_of_public_fixed_camera_and_augmented_datasets(datasets_directory):
    chess, football = (load_dataset(datasets_directory / name, {}).images for name in ("chess", "football"))
    assert len(set(chess.group_id)) > 0.9 * len(chess)
    assert len(set(football.group_id[football.split == TRAIN])) == 28


def test_only_files_that_share_a_fingerprint_are_read_again(dataset_directory, monkeypatch):
    write_labelled_image(
        dataset_directory,
        "train",
        "leak.jpg",
        (dataset_directory / "images/val/13.jpg").read_bytes(),
        make_label_rows(1),
    )
    dataset, sampled, read_middle_bytes = read_dataset(dataset_directory), [], groups._read_middle_bytes
    monkeypatch.setattr(
        groups, "_read_middle_bytes", lambda path: sampled.append(Path(path).name) or read_middle_bytes(path)
    )
    first = groups.group_identical_files(dataset)
    assert sampled == ["leak.jpg", "13.jpg"]
    assert dataset.images.path[first != np.arange(16)].tolist() == ["images/val/13.jpg"]


@pytest.mark.parametrize("unknown", [slice(0), slice(1), slice(None)])
def test_only_identical_files_are_grouped_with_or_without_fingerprints(tmp_path, unknown):
    original = make_smooth_image(1)
    changed = original.copy()
    changed[5, 5] ^= 1
    for name, pixels in {"a": original, "b": changed, "c": original, "d": make_smooth_image(2)}.items():
        write_labelled_image(tmp_path, "train", f"{name}.bmp", pixels, make_label_rows(1))
    dataset = read_dataset(tmp_path)
    assert dataset.images.fingerprint[0] == dataset.images.fingerprint[1] != dataset.images.fingerprint[3]
    dataset.images.fingerprint[unknown] = 0
    assert groups.group_identical_files(dataset).tolist() == [0, 1, 0, 3]
