"""Tests `synth convert` end to end."""

import pytest

import synth
from synth.core.dataset import Dataset, Images, Objects
from synth.datasets.loading import load_dataset
from synth.output.writer import assign_output_paths
from tests.checks.builders import (
    make_smooth_image,
    read_directory_contents,
    read_manifest_entries,
    write_labelled_image,
    write_yolo_dataset,
)
from tests.commands.helpers import run_cli


def test_errors_abort_convert_before_any_write(invalid_dataset, tmp_path):
    cli_result = run_cli("convert", invalid_dataset, "--out", tmp_path / "out")
    assert cli_result.exit_code == 1 and all(
        text in cli_result.stderr for text in ("cut.jpg", "short.txt:3", "--skip-invalid")
    )
    assert list(tmp_path.iterdir()) == [invalid_dataset]


def test_skip_invalid_drops_invalid_images_and_repairs_the_rest(invalid_dataset, tmp_path):
    result = synth.convert(invalid_dataset, out=tmp_path / "out", skip_invalid=True)
    assert result.images == {"train": 9, "val": 4}
    skipped = {
        finding.image.split("/")[-1] for finding in result.findings if finding.action == "image left out"
    }
    assert skipped == {"cut.jpg", "garbled.png", "short.jpg"}
    label = (result.out / "labels/train/overhang.txt").read_text().split()
    assert list(map(float, label)) == pytest.approx([1, 0.85, 0.5, 0.3, 0.5])
    (entry,) = (entry for entry in read_manifest_entries(result.out) if "overhang" in entry["file"])
    assert entry["objects"] == [{"source": "images/train/overhang.jpg", "index": 1, "visible": 1.0}]
    assert not synth.validate(result.out).findings


@pytest.mark.parametrize("format", ["yolo", "coco", "voc", "csv"])
def test_convert_preserves_images_splits_and_boxes(dataset, tmp_path, format):
    assert run_cli("convert", dataset, "--format", format, "--out", tmp_path / "out").exit_code == 0
    original, converted = load_dataset(dataset, {}), load_dataset(tmp_path / "out", {})
    assert read_directory_contents(tmp_path / "out/images") == read_directory_contents(dataset / "images")
    assert (converted.source_format, converted.names) == (format, original.names)
    assert converted.images.split.tolist() == original.images.split.tolist()
    assert converted.objects.box == pytest.approx(original.objects.box, abs=0.01)


def test_convert_reports_losses_and_draws_splits_only_on_request(tmp_path):
    dataset = write_yolo_dataset(tmp_path / "data")
    for seed in range(10):
        write_labelled_image(
            dataset, "", f"{seed}.jpg", make_smooth_image(seed), [(0, 0.1, 0.1, 0.9, 0.1, 0.5, 0.9)]
        )
    result = synth.convert(dataset, format="csv", out=tmp_path / "out")
    assert result.images == {"train": 10} and "polygon" in result.losses[0].message
    assert result.losses[0].message in str(result) and "no val split" in str(result)
    result = synth.convert(dataset, split="80/20", out=tmp_path / "out", overwrite=True)
    assert result.images == {"train": 8, "val": 2}


def test_output_file_names_are_unique(tmp_path):
    paths = [
        "x/a.jpg",
        "y/a.jpg",
        "x/A.png",
        "x/a_2.jpg",
        "../.hid\nden.jpg",
        "x/é.jpg",
        "y/e\u0301.jpg",
        "v/a.jpg",
    ]
    images = Images.from_columns(paths, [(9, 9)] * 8, [0] * 7 + [1])
    names = assign_output_paths(
        Dataset(tmp_path, ("a",), images, Objects.from_columns([], [], []))
    ).images.path
    train = ["a.jpg", "a_3.jpg", "A_4.png", "a_2.jpg", "_hid_den.jpg", "é.jpg", "e\u0301_2.jpg"]
    assert names.tolist() == [*(f"images/train/{name}" for name in train), "images/val/a.jpg"]


@pytest.mark.parametrize("name", ["bccd", "aquarium", "chess", "ingredients", "football", "facade"])
def test_real_datasets_convert_to_an_output_without_findings(datasets_directory, name, tmp_path):
    assert not synth.validate(synth.convert(datasets_directory / name, out=tmp_path / "out").out).findings
