"""Quality bounds on the public datasets. These tests are skipped without SYNTH_DATASETS."""

import pytest

import synth
from benchmarks.audit import audit_output


@pytest.mark.parametrize("name", ["bccd", "aquarium", "chess", "ingredients", "football"])
def test_target_2500_meets_count_visibility_and_diversity_bounds(datasets_directory, output_directory, name):
    synth.balance(datasets_directory / name, target=2500, out=output_directory)
    metrics = audit_output(datasets_directory / name, output_directory).compute_statistics(2500)
    assert 2500 <= metrics["lowest"] <= metrics["highest"] <= 2525
    assert metrics["unwanted"] < 0.01
    assert metrics["wrong labels"] == 0
    assert metrics["under 90%"] <= 0.05
    assert metrics["at seam"] == metrics["repeated"] == metrics["orphans"] == metrics["slivers"] == 0
    # Most objects of bccd and ingredients overlap another class, so few can be cropped both whole and alone.
    is_crowded = name in ("bccd", "ingredients")
    assert metrics["sources used"] >= (0.35 if name == "bccd" else 0.7)
    assert metrics["fair shares"] <= 8
    assert metrics["effective"] >= (0.2 if is_crowded else 0.45)
    assert 0.8 <= metrics["smallest size"] <= metrics["largest size"] <= 1.25
    assert metrics["densest"] <= metrics["allowed"]
    assert metrics["empty"] < (0.25 if name == "ingredients" else 0.15)


@pytest.mark.parametrize("method", ["auto", "paste"])
def test_nested_polygons_reach_the_target_with_correct_labels(datasets_directory, output_directory, method):
    result = synth.balance(datasets_directory / "facade", target=200, method=method, out=output_directory)
    report = audit_output(datasets_directory / "facade", output_directory)
    assert report.mislabeled_files == []
    assert min(report.after.values()) >= 200
    assert result.entanglements
