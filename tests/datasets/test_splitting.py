from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import synth
from synth.core.dataset import TEST, TRAIN, UNSPLIT, VAL, Images
from synth.datasets.loading import load_and_split
from synth.datasets.splitting import draw_splits, parse_split_ratios, resolve_split_ratios
from tests.checks.builders import (
    build_dataset,
    get_finding_kinds,
    get_split_by_path,
    make_label_rows,
    make_smooth_image,
    read_manifest_entries,
    write_labelled_image,
    write_yolo_dataset,
)


def build_and_split(classes_by_image, group_ids=None, text=None, seed=0):
    count = len(classes_by_image)
    image = [row for row, classes in enumerate(classes_by_image) for _ in classes]
    classes = [cls for classes in classes_by_image for cls in classes]
    dataset = build_dataset([[1, 1, 9, 9]] * len(image), image=image, classes=classes, names="abcdef")
    dataset = replace(
        dataset, images=Images.from_columns([f"{row}.jpg" for row in range(count)], [(100, 100)] * count)
    )
    group_ids = np.arange(count) if group_ids is None else np.array(group_ids)
    ratios = resolve_split_ratios(dataset.images.split, text)
    return draw_splits(
        dataset, ratios, group_ids=group_ids, previous_splits=np.full(count, UNSPLIT), seed=seed
    )


def count_split_images(dataset):
    return np.bincount(dataset.images.split, minlength=3).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_rare_classes_reach_val_and_test_and_stay_mostly_in_train(seed):
    rare = [[0, 1]] * 5 + [[0, 2]] * 2 + [[3]] + [[4] * 20, [4], [4]]
    result = build_and_split([[0, 0]] * 149 + rare + [[]] * 40, seed=seed)
    assert count_split_images(result) == [160, 20, 20]
    by_split = np.array([result.count_objects(split_id) for split_id in (TRAIN, VAL, TEST)]).T.tolist()
    assert by_split[1:5] == [[3, 1, 1], [1, 1, 0], [1, 0, 0], [20, 1, 1]]
    assert all(3 <= count <= 5 for count in np.bincount(result.images.split[-40:])[1:])


def test_every_class_is_split_close_to_the_ratios():
    rng = np.random.default_rng(0)
    probabilities = np.array([64, 32, 16, 8, 4, 2]) / 126
    result = build_and_split([rng.choice(6, rng.geometric(0.2), p=probabilities) for _ in range(1000)])
    for split_id in (VAL, TEST):
        assert result.count_objects(split_id) / result.count_objects() == pytest.approx(0.1, abs=0.015)


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 5), max_size=4), st.integers(0, 12)), min_size=1, max_size=40),
    st.sampled_from([None, "50/50", "20/40/40"]),
)
def test_a_group_is_never_divided_and_train_is_never_empty(images, text):
    classes, group_ids = zip(*images, strict=True)
    split = build_and_split(classes, group_ids, text).images.split.tolist()
    assert len(set(zip(group_ids, split, strict=True))) == len(set(group_ids))
    assert TRAIN in split and (VAL in split) == (len(set(group_ids)) > 1)


def test_a_few_long_videos_still_give_a_val_split():
    assert count_split_images(build_and_split([[0]] * 90, np.arange(90) // 30)) == [60, 30, 0]
    assert get_finding_kinds(build_and_split([[0]] * 9, [0] * 9).findings).count("split-empty") == 2


def test_splits_depend_only_on_the_seed():
    first, again, other = (build_and_split([[0]] * 50, seed=seed).images.split.tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "text", ["80", "80/10", "a/b/c", "90/0/10", "0/50/50", "120/-10/-10", "nan/1/1", "1/1/1/97"]
)
def test_invalid_ratios_are_rejected(text):
    with pytest.raises(synth.UsageError, match="--split"):
        parse_split_ratios(text)


@pytest.mark.parametrize(
    ("image_counts", "options", "expected"),
    [
        ({"unsplit": 20}, {}, [16, 2, 2]),
        ({"train": 20}, {}, [16, 2, 2]),
        ({"unsplit": 20}, {"split": "75/25"}, [15, 5, 0]),
        ({"train": 20, "test": 3}, {}, [18, 2, 3]),
        ({"train": 20, "val": 3}, {}, [20, 3, 0]),
        ({"train": 20, "val": 3}, {"split": "60/20/20"}, [15, 3, 5]),
        ({"train": 10, "val": 5, "test": 5}, {"split": "80/10/10"}, [10, 5, 5]),
    ],
)
def test_only_missing_splits_are_drawn(tmp_path, image_counts, options, expected):
    result = load_and_split(write_yolo_dataset(tmp_path, **image_counts), options, seed=0)
    assert count_split_images(result) == expected
    for path, split in get_split_by_path(result).items():
        assert split == (VAL if "/val/" in path else TEST if "/test/" in path else split)


def test_val_and_test_alone_need_resplit(tmp_path):
    write_yolo_dataset(tmp_path, val=6, test=4)
    with pytest.raises(synth.DataError, match="--resplit"):
        load_and_split(tmp_path, {}, seed=0)
    assert count_split_images(load_and_split(tmp_path, {"resplit": True}, seed=0)) == [8, 1, 1]


def write_patient_dataset(root, get_split=lambda patient, shot: ""):
    for number in range(40):
        patient, shot = divmod(number, 4)
        write_labelled_image(
            root,
            get_split(patient, shot),
            f"p{patient}_{shot}.jpg",
            make_smooth_image(number),
            make_label_rows(number),
        )
    return write_yolo_dataset(root)


@pytest.mark.parametrize("pattern", [r"p\d+", r"^[^_]+", r"/(p\d+)_\d"])
def test_group_and_resplit_keep_each_patient_in_one_split(tmp_path, pattern):
    write_patient_dataset(tmp_path, lambda patient, shot: "train" if shot else "val")
    assert "splits-share-groups" in get_finding_kinds(
        load_and_split(tmp_path, {"group": r"p\d+"}, seed=0).findings
    )
    result = load_and_split(tmp_path, {"group": pattern, "resplit": True}, seed=0)
    assert len({(path.split("/")[-1][:2], split) for path, split in get_split_by_path(result).items()}) == 10
    assert count_split_images(result) == [32, 4, 4]


@pytest.mark.parametrize(("pattern", "message"), [("(", "regular expression"), ("video", "matches no image")])
def test_invalid_group_patterns_are_rejected(tmp_path, pattern, message):
    with pytest.raises(synth.UsageError, match=message):
        load_and_split(write_yolo_dataset(tmp_path, unsplit=3), {"group": pattern}, seed=0)


def test_a_rerun_keeps_each_image_in_its_split(tmp_path):
    source, out = write_yolo_dataset(tmp_path / "data", unsplit=30), tmp_path / "out"

    def run_balance(**options):
        synth.balance(source, out=out, overwrite=True, target={"b": 12}, method="image", **options)
        return {
            entry["sources"][0]: entry["split"]
            for entry in read_manifest_entries(out)
            if entry["kind"] == "original"
        }

    before = run_balance()
    for seed in range(100, 120):
        write_labelled_image(source, "", f"0{seed}.jpg", make_smooth_image(seed), make_label_rows(seed))
    held_out = next(path for path, split in before.items() if split == "val")
    write_labelled_image(source, "", "copy.jpg", (source / held_out).read_bytes(), make_label_rows(1))
    after = run_balance(seed=5)
    assert before.items() <= after.items() and after["images/copy.jpg"] == "val"
    assert list(after.values()).count("test") == 5
    assert not before.items() <= run_balance(seed=5, resplit=True).items()


def test_adding_images_moves_few_old_ones():
    rng = np.random.default_rng(0)
    probabilities = np.array([64, 32, 16, 8, 4, 2]) / 126
    classes = [rng.choice(6, rng.geometric(0.2), p=probabilities) for _ in range(305)]
    for seed in range(5):
        before, after = (build_and_split(classes[:count], seed=seed).images.split for count in (300, 305))
        assert (before != after[:300]).sum() <= 10


def read_original_splits(out):
    entries = [entry for entry in read_manifest_entries(out) if entry["kind"] == "original"]
    return {(out / entry["file"]).read_bytes(): entry["split"] for entry in entries}


@pytest.mark.parametrize(
    ("image_counts", "options"),
    [({"unsplit": 20}, {}), ({"train": 17, "val": 3}, {}), ({"train": 17, "val": 3}, {"resplit": True})],
)
def test_splits_from_keeps_renamed_images_in_their_split(tmp_path, image_counts, options):
    source = write_yolo_dataset(tmp_path / "data", **image_counts)
    old = synth.convert(source, out=tmp_path / "old", split="60/20/20", **options).out
    for path in [*source.rglob("[0-9]*.jpg"), *source.rglob("[0-9]*.txt")]:
        path.rename(path.with_stem(f"renamed{path.stem}"))
    for seed in range(100, 104):
        directory = "train" if "train" in image_counts else ""
        write_labelled_image(source, directory, f"{seed}.jpg", make_smooth_image(seed), make_label_rows(seed))
    new = synth.balance(source, target={"b": 8}, out=tmp_path / "new", seed=7, splits_from=old, **options).out
    assert read_original_splits(old).items() < read_original_splits(new).items()
    assert len(read_original_splits(new)) == 24


def test_splits_from_must_be_a_split_output_of_the_same_images(tmp_path):
    source = write_yolo_dataset(tmp_path / "data", unsplit=4)
    for splits_from in (tmp_path / "missing", source, synth.convert(source, out=tmp_path / "plain").out):
        with pytest.raises(synth.UsageError, match="--splits-from"):
            load_and_split(source, {"splits_from": splits_from}, seed=0)


def test_rerun_drops_a_train_image_that_became_a_copy_of_a_val_image(tmp_path):
    source, out = write_yolo_dataset(tmp_path / "data", unsplit=10), tmp_path / "out"
    path_by_split = {
        entry["split"]: entry["sources"][0]
        for entry in read_manifest_entries(synth.convert(source, out=out, split="80/20").out)
    }
    (source / path_by_split["train"]).write_bytes((source / path_by_split["val"]).read_bytes() + b"\0")
    after = get_split_by_path(load_and_split(source, {}, seed=0, out=out))
    assert after[path_by_split["val"]] == VAL and path_by_split["train"] not in after


@pytest.mark.parametrize("image_counts", [{"unsplit": 30}, {"train": 20, "val": 5, "test": 5}])
def test_val_and_test_are_copied_unchanged_and_are_never_sources(tmp_path, image_counts):
    source = write_yolo_dataset(tmp_path / "data", **image_counts)
    out = synth.balance(source, target=80, out=tmp_path / "out").out
    held_out = [entry for entry in read_manifest_entries(out) if entry["split"] != "train"]
    train_sources = {
        path for entry in read_manifest_entries(out) if entry["split"] == "train" for path in entry["sources"]
    }
    assert len(held_out) == (10 if "val" in image_counts else 6) == 30 - len(train_sources)
    for entry in held_out:
        (path,) = entry["sources"]
        assert (
            path not in train_sources and (out / entry["file"]).read_bytes() == (source / path).read_bytes()
        )


def test_group_divided_by_the_previous_output_is_rejected(tmp_path):
    source, out = write_patient_dataset(tmp_path / "data"), tmp_path / "out"
    synth.convert(source, out=out, split="50/50")
    with pytest.raises(synth.UsageError, match="--resplit"):
        synth.convert(source, out=out, overwrite=True, group=r"p\d+")
