"""Tests `skip_source`."""

import json

import pytest

import synth
from tests.synthesis.shapes import read_synthetic_entries


@pytest.mark.parametrize("method", ["auto", "image", "paste", "duplicate"])
def test_skipped_sources_are_never_copied(polygon_dataset, output_directory, method):
    references = ["1.png", "2.png#0"]
    result = synth.balance(
        polygon_dataset, target={"scarce": 40}, method=method, skip_source=references, out=output_directory
    )
    entries = read_synthetic_entries(output_directory)
    assert not any("1.png" in entry["sources"] for entry in entries)
    assert ("2.png", 0) not in {
        (row["source"], row["index"]) for entry in entries for row in entry["objects"]
    }
    assert (output_directory / "images/train/1.png").exists()
    assert result.classes[1].status == "met"
    assert result.settings["skip_source"] == references


def test_preview_reads_a_list_with_a_byte_order_mark(box_dataset, tmp_path):
    path = tmp_path / "skipped.json"
    path.write_text(json.dumps([f"{index}.png#0" for index in range(1, 10)]), "utf-8-sig")
    result = synth.preview(box_dataset, target={"scarce": 20}, skip_source=path, out=tmp_path / "sheet.jpg")
    assert {example.source for example in result.examples} == {"0.png"}


@pytest.mark.parametrize("suffix", ["", "#0"])
def test_class_with_every_source_skipped_misses_its_target(box_dataset, suffix):
    references = [f"{index}.png{suffix}" for index in range(10)]
    row = synth.balance(box_dataset, target={"scarce": 20}, skip_source=references, dry_run=True).classes[1]
    assert (row.after, row.status) == (10, "missed")
    assert "--skip-source" in row.cause


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("99.png#0", "'99.png#0' matches no image"),
        ("1.png#5", "1.png has no object with the index '5'"),
        ("missing.json", "can't read missing.json"),
        ("mapping.json", "must hold a list of strings"),
    ],
)
@pytest.mark.usefixtures("in_temporary_directory")
def test_invalid_reference_raises_usage_error(box_dataset, tmp_path, reference, message):
    (tmp_path / "mapping.json").write_text('{"1.png": 0}')
    with pytest.raises(synth.UsageError, match=message):
        synth.balance(box_dataset, skip_source=reference, dry_run=True)
