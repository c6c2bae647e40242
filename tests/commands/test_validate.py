"""Tests `synth validate` end to end."""

import json

import pytest

import synth
from tests.checks.builders import (
    get_finding_kinds,
    make_label_rows,
    make_smooth_image,
    write_labelled_image,
    write_yolo_dataset,
)
from tests.commands.helpers import run_cli


def test_valid_dataset_has_no_findings(dataset):
    cli_result = run_cli("validate", dataset)
    assert cli_result.exit_code == 0 and "12 images, 27 objects, 2 classes. No findings." in cli_result.stdout


def test_validate_lists_every_defect_by_file_and_line(invalid_dataset):
    cli_result = run_cli("validate", invalid_dataset, "--json")
    findings = json.loads(cli_result.stdout)["findings"]
    assert cli_result.exit_code == 1
    assert [(finding["severity"], finding["file"], finding["line"]) for finding in findings] == [
        ("error", "images/train/cut.jpg", 0),
        ("error", "images/train/garbled.png", 0),
        ("repair", "labels/train/overhang.txt", 1),
        ("repair", "labels/train/overhang.txt", 2),
        ("error", "labels/train/short.txt", 3),
    ]
    text = run_cli("validate", invalid_dataset).stdout
    assert "labels/train/short.txt:3: " in text and "clipped to the image" in text
    assert "3 errors, 2 repairs." in text
    assert run_cli("validate", invalid_dataset, "--skip-invalid").exit_code == 0


def test_jpeg_with_missing_scan_data_is_reported(dataset):
    jpeg_bytes = (dataset / "images/train/1.jpg").read_bytes()
    write_labelled_image(
        dataset, "train", "gap.jpg", jpeg_bytes[:-900] + jpeg_bytes[-100:], make_label_rows(30)
    )
    assert [(finding.kind, finding.file) for finding in synth.validate(dataset).findings] == [
        ("image-damaged", "images/train/gap.jpg")
    ]


def test_leak_in_source_splits_is_an_inherited_note_in_the_output(dataset, tmp_path):
    for seed, split in enumerate(["train", "val"], 50):
        write_labelled_image(
            dataset, split, f"shot_jpg.rf.{seed:032x}.jpg", make_smooth_image(seed), make_label_rows(seed)
        )
    result = synth.validate(synth.balance(dataset, target=30, out=tmp_path / "out").out)
    assert not result.findings and get_finding_kinds(result.notes) == ["inherited"]


def test_backgrounds_and_missing_classes_are_reported(dataset):
    write_labelled_image(dataset, "train", "empty.jpg", make_smooth_image(40), [])
    write_labelled_image(dataset, "train", "bare.jpg", make_smooth_image(41), None)
    write_labelled_image(dataset, "train", "only.jpg", make_smooth_image(42), make_label_rows(42, [2]))
    text = str(synth.validate(write_yolo_dataset(dataset, names="abcd")))
    assert "1 labelled as empty, 1 with no label file" in text and "No findings" in text
    assert "'c' has no val objects" in text and "'d' has no train objects" in text


@pytest.mark.parametrize("command", ["inspect", "validate", "convert"])
def test_background_only_dataset_is_accepted(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_labelled_image(tmp_path, "", "1.jpg", make_smooth_image(1), [])
    cli_result = run_cli(command, write_yolo_dataset(tmp_path))
    assert cli_result.exit_code == 0 and "1 image without objects" in cli_result.stdout


def test_unknown_keyword_raises_usage_error(dataset):
    with pytest.raises(synth.UsageError, match="Did you mean 'skip_invalid'"):
        synth.validate(dataset, skip_invalids=True)
