"""Tests `synth reduce` end to end."""

import json
import os
import shutil

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import synth
from synth import reduction
from synth.cli.main import main
from synth.core.dataset import TRAIN
from synth.datasets.loading import load_dataset
from synth.reduction import features

NAMES = ["car", "bike", "bus"]
TRAIN_CLASSES = [[0, 0]] * 30 + [[0, 1]] * 4 + [[2]] * 2 + [[]] * 4


def write_dataset(root, train=TRAIN_CLASSES, names=NAMES):
    rng = np.random.default_rng(0)
    for split, images in {"train": train, "val": [[0], [1], [2]], "test": [[0], [1]]}.items():
        for kind in "images", "labels":
            (root / kind / split).mkdir(parents=True)
        for index, classes in enumerate(images):
            pixels = cv2.resize(rng.integers(0, 256, (4, 4, 3), np.uint8), (48, 32))
            cv2.imwrite(str(root / f"images/{split}/{split}{index:02}.jpg"), pixels)
            rows = [
                f"{cls} {rng.uniform(0.2, 0.8):.3f} {rng.uniform(0.2, 0.8):.3f} 0.25 0.25\n"
                for cls in classes
            ]
            (root / f"labels/{split}/{split}{index:02}.txt").write_text("".join(rows))
    (root / "data.yaml").write_text(
        f"train: images/train\nval: images/val\ntest: images/test\nnames: {names}\n"
    )
    return root


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("source"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def get_kept_indices(out):
    return sorted(int(path.stem.removeprefix("train")) for path in (out / "images/train").iterdir())


def test_train_split_is_reduced_and_other_splits_are_unchanged(source, out, reduction_method):
    before = read_files(source)
    result = synth.reduce(source, keep=0.25, method=reduction_method, out=out)
    assert read_files(source) == before
    assert not synth.validate(out).failed
    for split in "val", "test":
        assert read_files(out / "images" / split) == read_files(source / "images" / split)
    assert len(get_kept_indices(out)) == result.images_after == 10
    assert set(get_kept_indices(out)) >= set(range(30, 36))  # every image of the rare classes
    assert [row.before for row in result.classes] == [64, 4, 2]
    assert [row.after for row in result.classes] == load_dataset(out, {}).count_objects(TRAIN).tolist()
    for index in get_kept_indices(out):
        name = f"labels/train/train{index:02}.txt"
        written, expected = (np.array((root / name).read_text().split(), float) for root in (out, source))
        assert written == pytest.approx(expected, abs=1e-4)
    assert json.loads((out / "summary.json").read_text()) == result.to_dict()


def test_proportional_keeps_an_equal_fraction_of_each_category(source, out):
    synth.reduce(source, keep=0.5, proportional=True, out=out)
    assert np.histogram(get_kept_indices(out), [0, 30, 34, 36, 40])[0].tolist() == [15, 2, 1, 2]


def test_named_rare_classes_take_priority_over_rarer_classes(tmp_path, out):
    source = write_dataset(tmp_path / "source", [[0]] * 20 + [[1]] * 4 + [[1, 2]] * 3 + [[2]] * 3)
    synth.reduce(source, keep=0.37, rare=["bike"], out=out)
    assert set(get_kept_indices(out)) >= set(range(20, 27))


@pytest.mark.parametrize("seed", range(3))
def test_class_that_only_cooccurs_with_rarer_classes_is_kept(tmp_path, out, seed):
    source = write_dataset(tmp_path / "source", [[0] * 3] * 20 + [[1]] * 14 + [[1] + [2] * 20])
    result = synth.reduce(source, keep=0.09, method="srs", seed=seed, out=out)
    assert len(get_kept_indices(out)) == 3
    assert all(row.after for row in result.classes)


def test_keep_is_exceeded_to_retain_every_class(source, out):
    result = synth.reduce(source, keep=0.01, out=out)
    assert all(row.after for row in result.classes)
    assert "Kept 2 images, not 1, so that no class disappears" in str(result)
    assert result.to_dict()["epsilon"] is None


def test_output_is_independent_of_worker_count_and_cache(source, tmp_path, cache_directory):
    outputs = []
    for run, workers in enumerate((1, 1, 3)):
        if workers == 3:
            shutil.rmtree(cache_directory)
        synth.reduce(source, keep=0.4, workers=workers, out=tmp_path / str(run))
        outputs.append((tmp_path / str(run) / "manifest.jsonl").read_bytes())
    assert len(set(outputs)) == 1


@pytest.mark.parametrize(("name", "mirror"), [("bike", True), ("turn_left", False)])
def test_summary_records_whether_mirroring_is_allowed(tmp_path, out, name, mirror):
    synth.reduce(write_dataset(tmp_path / "source", names=["car", name, "bus"]), out=out)
    assert json.loads((out / "summary.json").read_text())["mirror"] is mirror


def test_balanced_input_uses_only_originals_and_preserves_no_mirror(source, tmp_path, out):
    synth.balance(source, target={"bus": 6}, method="duplicate", no_mirror=True, out=tmp_path / "balanced")
    result = synth.reduce(tmp_path / "balanced", out=out)
    assert (result.images_before, result.mirror) == (40, False)


@pytest.mark.parametrize("input_kind", ["train rows", "all rows", "mapping", "absolute", "npy", "npz"])
def test_precomputed_features_are_matched_to_their_images(source, tmp_path, out, input_kind):
    paths = sorted(path.relative_to(source).as_posix() for path in source.rglob("*.jpg"))
    rows = np.random.default_rng(1).normal(size=(len(paths), 3))
    train = rows[2:42]  # after the two test images
    np.save(tmp_path / "precomputed.npy", train)
    np.savez(tmp_path / "precomputed.npz", paths=paths[::-1], features=rows[::-1])
    precomputed = {
        "train rows": train,
        "all rows": rows,
        "mapping": dict(zip(paths, rows, strict=True)),
        "absolute": {source / path: row for path, row in zip(paths, rows, strict=True)},
    }.get(input_kind, tmp_path / f"precomputed.{input_kind}")
    result = synth.reduce(source, keep=0.5, proportional=True, features=precomputed, out=out)
    labels = [max(classes, default=3) for classes in TRAIN_CLASSES]
    assert get_kept_indices(out) == reduction.select(train, labels, 0.5, proportional=True).rows.tolist()
    assert result.epsilon == reduction.epsilon(train, labels, get_kept_indices(out))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"keep": 25}, "such as 0.25"),
        ({"method": "mmx"}, "Did you mean 'mms'"),
        ({"rare": ["bik"]}, "Did you mean 'bike'"),
        ({"features": "quik"}, "must be quick, yolo"),
        ({"features": "absent.npy"}, "can't read features from absent.npy"),
        ({"features": np.zeros((7, 2))}, "7 rows, but there are 40 train images and 45 in all"),
        ({"features": {"images/train/train00.jpg": [1]}}, "lack 39 of the 40 train images"),
    ],
)
def test_invalid_arguments_raise_before_any_write(source, out, settings, message):
    with pytest.raises(synth.UsageError, match=message):
        synth.reduce(source, out=out, **settings)
    assert not out.exists()


def test_cache_recomputes_only_modified_images(tmp_path, cache_directory, monkeypatch):
    source = write_dataset(tmp_path / "source")
    dataset = load_dataset(source, {})
    decoded = []
    read_image = features.read_image
    monkeypatch.setattr(
        features,
        "read_image",
        lambda path, scale_factor: decoded.append(path.name) or read_image(path, scale_factor),
    )
    first = features.load_train_features(dataset)
    assert len(decoded) == 40
    decoded.clear()

    changed = source / "images/train/train05.jpg"
    cv2.imwrite(str(changed), np.zeros((32, 48, 3), np.uint8))
    second = features.load_train_features(dataset)
    assert decoded == [changed.name]
    assert (first != second).any(axis=1).sum() == 1

    (cache_file,) = cache_directory.rglob("*.npz")
    os.truncate(cache_file, 100)
    assert np.array_equal(features.load_train_features(dataset), second)


def test_cache_is_never_written_inside_the_dataset(tmp_path, monkeypatch):
    source = write_dataset(tmp_path / "source")
    monkeypatch.setenv("XDG_CACHE_HOME", str(source / "cache"))
    features.load_train_features(load_dataset(source, {}))
    assert not (source / "cache").exists()


def test_backbone_features_have_a_separate_cache(source, out):
    pytest.importorskip("ultralytics")
    dataset = load_dataset(source, {})
    assert features.load_train_features(dataset, "yolov8n.yaml").shape == (40, 256)
    assert features.load_train_features(dataset).shape == (
        40,
        248,
    )  # each extractor has its precomputed cache


def test_keep_priority_matches_the_selection_order(source, out):
    dataset = load_dataset(source, {})
    priority = features.compute_keep_priority(dataset, "mms", 0)
    assert (priority[dataset.images.split != TRAIN] == 1).all()
    synth.reduce(source, keep=0.5, proportional=True, out=out)
    first = dataset.images.path[(dataset.images.split == TRAIN) & (priority > 0.5)]
    assert sorted(int(path[-6:-4]) for path in first) == get_kept_indices(out)


def test_cli_output_exit_code_and_help(source, out):
    arguments = ["reduce", str(source), "--keep", "0.5", "--method", "des", "--out", str(out), "--json"]
    assert json.loads(CliRunner().invoke(main, arguments).stdout)["images_after"] == 20
    second_run = CliRunner().invoke(main, arguments)
    assert (second_run.exit_code, "--overwrite" in second_run.stderr) == (1, True)
    help_text = CliRunner().invoke(main, ["reduce", "--help"]).stdout
    assert all(name in help_text for name in reduction.METHODS)


def test_aquarium_keeps_every_class(datasets_directory, out):
    result = synth.reduce(datasets_directory / "aquarium", keep=0.25, out=out)
    assert not synth.validate(out).failed
    assert result.images_after == round(result.images_before / 4)
    assert load_dataset(out, {}).count_objects(TRAIN).all()
