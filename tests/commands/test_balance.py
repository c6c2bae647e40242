"""Tests `synth balance` end to end."""

import csv
import json
import socket
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

import synth
from benchmarks.audit import audit_output, count_train_objects, read_manifest_entries
from synth.cli.main import main
from synth.core.dataset import TRAIN, Objects
from synth.datasets.sample import write_sample_dataset
from synth.output.checksums import find_changed_files
from synth.synthesis.planning import shards
from synth.synthesis.planning.methods import registry, sampling
from synth.synthesis.rendering import renderer, source_cache
from tests.synthesis.shapes import make_shape_dataset, read_synthetic_entries

METHODS = ["auto", "image", "tiles", "paste", "duplicate"]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample")
    write_sample_dataset(directory, 40)
    return directory


def read_files(directory, excluded_names=("summary.json", "report.html")):
    files = (path for path in directory.rglob("*") if path.is_file() and path.name[0] != ".")
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in files
        if path.name not in excluded_names
    }


def get_final_counts(result):
    return {row.name: row.after for row in result.classes}


@pytest.mark.parametrize("method", METHODS)
def test_written_counts_equal_dry_run_counts(polygon_dataset, output_directory, method):
    dry_run_result = synth.balance(
        polygon_dataset, target=50, method=method, out=output_directory, dry_run=True
    )
    assert list(output_directory.parent.iterdir()) == []
    result = synth.balance(polygon_dataset, target=50, method=method, out=output_directory)
    assert result.classes == dry_run_result.classes
    assert count_train_objects(output_directory) == get_final_counts(result)
    with open(output_directory / "train.csv", newline="") as file:
        assert Counter(row["class"] for row in csv.DictReader(file)) == get_final_counts(result)
    assert min(get_final_counts(result).values()) >= 50
    assert json.loads((output_directory / "summary.json").read_text()) == result.to_dict()
    assert synth.validate(output_directory).to_dict()["findings"] == []


@pytest.mark.parametrize("method", ["auto", "tiles"])
def test_tiles_add_no_objects_of_the_common_class(box_dataset, method):
    result = synth.balance(box_dataset, target={"scarce": 77, "rarest": 41}, method=method, dry_run=True)
    assert get_final_counts(result) == {"common": 34, "scarce": 77, "rarest": 41}


@pytest.mark.parametrize("method", METHODS)
def test_output_bytes_are_independent_of_worker_count(polygon_dataset, tmp_path, monkeypatch, method):
    monkeypatch.setattr(registry, "_OVERLAY_BATCH_SIZE", 100)
    monkeypatch.setattr(sampling, "_MAX_BATCH_PAIRS", 20)
    monkeypatch.setattr(sampling, "_BATCH_SPLIT_THRESHOLD", 0)
    monkeypatch.setattr(shards, "_SHARD_BYTES", 4 * 240 * 180 * 3)

    def balance_and_read_files(name, **settings):
        synth.balance(
            polygon_dataset, target=60, method=method, recipe="aerial", out=tmp_path / name, **settings
        )
        assert find_changed_files(tmp_path / name) == []
        return read_files(tmp_path / name)

    serial_files = balance_and_read_files("serial", workers=1)
    assert balance_and_read_files("threads", workers=3) == serial_files
    assert method == "duplicate" or balance_and_read_files("other", workers=2, seed=1) != serial_files


def test_source_is_unmodified_and_splits_do_not_leak(sample, output_directory, monkeypatch):
    source_files = read_files(sample)
    monkeypatch.setattr(socket.socket, "__init__", lambda *_, **__: pytest.fail("a socket was opened"))
    synth.balance(sample, target=200, out=output_directory)
    assert read_files(sample) == source_files
    for entry in read_manifest_entries(output_directory):
        assert all(source.startswith(f"images/{entry['split']}/") for source in entry["sources"])
        if entry["kind"] == "original":
            assert (output_directory / entry["file"]).read_bytes() == source_files[entry["sources"][0]]
            assert not (output_directory / entry["file"]).samefile(sample / entry["sources"][0])
    assert {entry["split"] for entry in read_synthetic_entries(output_directory)} == {"train"}


def test_images_grouped_with_val_images_are_never_sources(tmp_path, output_directory):
    dataset = make_shape_dataset(tmp_path / "dataset")
    paths = dataset.images.path.copy()
    for image in (1, 11):
        paths[image] = f"photo_jpg.rf.{image:032x}.png"
        (dataset.root / f"{image}.png").rename(dataset.root / paths[image])
    synth.balance(
        replace(dataset, images=replace(dataset.images, path=paths)), target=60, out=output_directory
    )
    used_sources = {
        source for entry in read_synthetic_entries(output_directory) for source in entry["sources"]
    }
    assert used_sources == set(paths[:10]) - {paths[1]}


def test_rebalancing_an_output_uses_only_original_images(sample, tmp_path):
    first = synth.balance(sample, target=200, out=tmp_path / "first")
    second = synth.balance(tmp_path / "first", target=250, out=tmp_path / "second")
    assert [row.before for row in second.classes] == [row.before for row in first.classes]
    assert all(
        "shapes_" in source
        for entry in read_manifest_entries(tmp_path / "second")
        for source in entry["sources"]
    )


def test_rendering_failure_preserves_the_previous_output(sample, output_directory, monkeypatch):
    synth.balance(sample, target=150, out=output_directory)
    previous_files = read_files(output_directory, excluded_names=())

    def raise_enospc(_path, _content):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(renderer, "write_file", raise_enospc)
    with pytest.raises(synth.OutputError, match="disk is full"):
        synth.balance(sample, target=200, out=output_directory, overwrite=True)
    assert read_files(output_directory, excluded_names=()) == previous_files
    assert list(output_directory.parent.iterdir()) == [output_directory]


def test_duplicates_are_byte_identical_to_their_sources(box_dataset, output_directory):
    synth.balance(box_dataset, target=20, method="duplicate", out=output_directory)
    entries = list(read_synthetic_entries(output_directory))
    assert entries
    for entry in entries:
        assert (output_directory / entry["file"]).read_bytes() == (
            box_dataset.root / entry["sources"][0]
        ).read_bytes()


@pytest.mark.parametrize("method", ["auto", "image", "paste"])
def test_each_source_is_decoded_once(polygon_dataset, output_directory, monkeypatch, method):
    decode_counts, read_image = Counter(), source_cache.read_image
    monkeypatch.setattr(shards, "_SHARD_BYTES", 4 * 240 * 180 * 3)
    monkeypatch.setattr(
        source_cache,
        "read_image",
        lambda path, *rest: decode_counts.update([path]) or read_image(path, *rest),
    )
    synth.balance(polygon_dataset, target=100, method=method, out=output_directory)
    assert set(decode_counts.values()) == {1}


@pytest.mark.parametrize("method", METHODS)
def test_max_reuse_is_enforced_and_the_missed_target_is_reported(polygon_dataset, output_directory, method):
    result = synth.balance(
        polygon_dataset, target={"rarest": 100}, method=method, max_reuse=3, out=output_directory
    )
    assert (
        max(
            max(uses.values())
            for uses in audit_output(polygon_dataset, output_directory).reuse_counts.values()
        )
        == 3
    )
    rarest = result.classes[2]
    assert (rarest.status, rarest.variety.most_copies) == ("missed", 3)
    assert "--max-reuse 3" in rarest.cause


def test_advice_names_a_class_with_few_source_objects(box_dataset):
    result = synth.balance(box_dataset, target={"rarest": 306}, dry_run=True)
    variety = result.classes[2].variety
    assert (variety.source_objects, variety.sources_used, variety.mean_copies) == (6, 6, 50)
    assert any("rarest (6)" in line and "label more" in line for line in result.advice)


def test_tiny_and_empty_classes_are_skipped_unless_named(box_dataset):
    classes = box_dataset.objects.cls.copy()
    classes[0] = 3
    dataset = replace(
        box_dataset,
        names=(*box_dataset.names, "tiny", "empty"),
        objects=replace(box_dataset.objects, cls=classes),
    )
    tiny, empty = synth.balance(dataset, target=40, dry_run=True).classes[3:]
    assert (tiny.after, tiny.status, empty.status) == (1, "left alone", "left alone")
    assert "tiny=N" in tiny.cause
    tiny, empty = synth.balance(dataset, target={"tiny": 9, "empty": 9}, dry_run=True).classes[3:]
    assert (tiny.after, empty.status) == (9, "missed") and "no train objects" in empty.cause


def test_target_below_all_counts_adds_no_images(box_dataset, output_directory):
    assert synth.balance(box_dataset, target=5, out=output_directory).synthetic_images == 0
    assert count_train_objects(output_directory) == {"common": 34, "scarce": 10, "rarest": 6}


def test_crowd_objects_are_not_counted(box_dataset, output_directory):
    is_crowd = (box_dataset.objects.cls == 1) & (box_dataset.objects.image < 4)
    dataset = replace(box_dataset, objects=replace(box_dataset.objects, crowd=is_crowd))
    scarce = synth.balance(dataset, target={"scarce": 30}, out=output_directory).classes[1]
    assert (scarce.before, scarce.after, count_train_objects(output_directory)["scarce"]) == (6, 30, 30)


def test_paste_requires_polygons(box_dataset):
    with pytest.raises(synth.UsageError, match="--method tiles"):
        synth.balance(box_dataset, target=50, method="paste", dry_run=True)


def test_container_is_labelled_and_the_class_pair_is_reported(box_dataset, output_directory):
    image = np.repeat(np.arange(12), 2)
    person, helmet = (
        [[60 + i, 20, 160 + i, 170] for i in range(12)],
        [[100 + i, 60, 120 + i, 80] for i in range(12)],
    )
    objects = Objects.from_columns(image, [0, 1] * 12, np.stack([person, helmet], axis=1))
    result = synth.balance(
        replace(box_dataset, names=("person", "helmet"), objects=objects),
        target={"helmet": 60},
        out=output_directory,
    )
    (pair,) = result.entanglements
    assert (pair.raised, pair.other, pair.extra_objects, pair.nested_objects) == ("helmet", "person", 50, 50)
    assert pair.hidden_containers == 0 and result.classes[1].after == 60


def test_undersampling_preserves_the_rarest_class(box_dataset, output_directory):
    # The four images without the rarest class contain 16 common objects in total.
    result = synth.balance(box_dataset, target={"common": 18}, undersample=True, out=output_directory)
    assert (
        count_train_objects(output_directory)
        == get_final_counts(result)
        == {"common": 18, "scarce": 6, "rarest": 6}
    )
    assert (result.left_out_images, result.synthetic_images, result.original_images["val"]) == (4, 0, 2)


def test_undersampling_and_oversampling_reach_the_same_target(sample):
    for ranking_method in (None, "mms"):
        result = synth.balance(
            sample, target=40, undersample=True, undersample_by=ranking_method, dry_run=True
        )
        assert set(get_final_counts(result).values()) == {40}


def test_undersampling_removes_no_object_of_a_kept_class(box_dataset):
    common, _, rarest = synth.balance(
        box_dataset, target=[5, "rarest=keep"], undersample=True, dry_run=True
    ).classes
    assert (rarest.after, common.status) == (6, "above") and common.cause


def test_train_split_without_objects_raises_data_error(box_dataset):
    non_train_objects = box_dataset.objects[box_dataset.images.split[box_dataset.objects.image] != TRAIN]
    with pytest.raises(synth.DataError, match="no labelled objects"):
        synth.balance(replace(box_dataset, objects=non_train_objects), dry_run=True)


def test_cli_output_and_exit_codes(sample, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_balance(*arguments):
        return CliRunner().invoke(main, ["balance", str(sample), *arguments])

    assert {
        row["after"] for row in json.loads(run_balance("--target", "200", "--json").stdout)["classes"]
    } == {200}
    assert run_balance("--target", "200").exit_code == 1
    assert "synth train balanced" in run_balance("--target", "150", "--overwrite").stdout
    assert run_balance("--target", "many").exit_code == 2


def test_help_imports_no_heavy_dependency():
    code = "import sys, synth.cli.main as m; m.main(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded_modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "click" in loaded_modules and not {"numpy", "cv2", "rich", "pydantic_core"} & set(loaded_modules)


def test_advice_reports_whether_balancing_is_likely_to_help(box_dataset):
    assert "unlikely to help" in str(synth.inspect(box_dataset))
    assert synth.inspect(box_dataset, rare=["rarest"]).scarce == ["rarest"]
    with pytest.raises(synth.UsageError, match="no class is scarce"):
        synth.compare(box_dataset)
    default_result = synth.balance(box_dataset, dry_run=True)
    assert default_result.synthetic_images == 0 and "--target max" in default_result.advice[0]
    assert "unlikely to help" in synth.balance(box_dataset, target=12, dry_run=True).advice[0]
    assert synth.balance(box_dataset, target="rare=12", rare=["rarest"], dry_run=True).advice == []
    assert (
        "outnumber" in synth.balance(box_dataset, target="rare=400", rare=["rarest"], dry_run=True).advice[0]
    )


def test_auto_selects_whole_images_only_for_objects_that_nearly_fill_them(box_dataset):
    single_class = replace(box_dataset, objects=box_dataset.objects[box_dataset.objects.cls == 1])
    assert synth.balance(single_class, target=20, dry_run=True).objects_by_method == {"tiles": 10}
    large_objects = replace(
        single_class.objects, box=np.tile([40.0, 30, 200, 150], (len(single_class.objects), 1))
    )
    assert synth.balance(
        replace(single_class, objects=large_objects), target=20, dry_run=True
    ).objects_by_method == {"image": 10}


@pytest.mark.parametrize("no_mirror", [False, True])
def test_convert_preserves_the_no_mirror_setting(sample, tmp_path, output_directory, no_mirror):
    synth.balance(sample, target=20, no_mirror=no_mirror, out=tmp_path / "balanced")
    synth.convert(tmp_path / "balanced", format="coco", out=output_directory)
    assert json.loads((output_directory / "summary.json").read_text())["mirror"] is not no_mirror


@pytest.mark.parametrize("no_mirror", [False, True])
def test_rebalancing_preserves_the_no_mirror_setting(sample, tmp_path, output_directory, no_mirror):
    synth.balance(sample, target=20, no_mirror=no_mirror, out=tmp_path / "balanced")
    result = synth.balance(tmp_path / "balanced", target=60, out=output_directory)
    matrices = np.array(
        [layer["matrix"] for entry in read_synthetic_entries(output_directory) for layer in entry["layers"]]
    )
    mirrored = np.linalg.det(matrices.reshape(-1, 2, 3)[:, :, :2]) < 0
    assert result.mirror == mirrored.any() == (not no_mirror)
