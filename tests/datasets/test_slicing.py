"""Test slicing images into overlapping windows."""

import re
from collections import defaultdict

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import synth
from synth.balancing.skipped_sources import find_skipped_sources
from synth.core.errors import OutputError, UsageError
from synth.datasets.loading import load_and_split, load_dataset
from synth.datasets.slicing import compute_windows
from synth.formats.manifest import read_lineage, read_manifest
from synth.formats.window_names import parse_source_path
from tests.formats.files import ROW, list_finding_kinds, make_coco, write_files

IMAGE_SIZE = np.array([260, 170])
SLICE_SIZE = 100  # the overlap is 20 pixels
CLASS_COUNT = 6


def write_dataset(root, task="detect", image_count=1):
    """Write images in which the pixels of class `i` have the blue value `i + 1`, and 0 elsewhere."""
    for number in range(image_count):
        rng = np.random.default_rng(number)
        pixels = cv2.resize(rng.integers(256, size=(12, 18, 3), dtype="u1"), IMAGE_SIZE.tolist())
        pixels[..., 0] = 0
        rows = []
        for class_id, center in enumerate([(x, y) for x in (30, 98, 181) for y in (68, 103)]):
            center += rng.integers(-3, 4, 2)
            corners = center + np.array([[-10, -8], [10, -8], [10, 8], [-10, 8]])
            if task == "obb":
                corners = center + np.array([[-10, -4], [-4, -10], [10, 4], [4, 10]])
            elif task == "segment":
                corners = corners[:3]
            y, x = np.indices(pixels.shape[:2]) + 0.5
            pixels[shapely.contains_xy(shapely.Polygon(corners), x, y), 0] = class_id + 1
            points = corners if task in ("segment", "obb") else [center, (20, 16)]
            values = (points / IMAGE_SIZE).ravel().tolist()
            if task == "pose":
                values += [*(center - 7) / IMAGE_SIZE, 2, *(center + 7) / IMAGE_SIZE, 1]
            rows.append(" ".join(map(str, [class_id, *values])))
        name = "abcdefghij"[number]
        content = cv2.imencode(".png", pixels)[1].tobytes()
        write_files(root, {f"images/{name}.png": content, f"labels/{name}.txt": "\n".join(rows)})
    config = f"names: {list('uvwxyz')}" + "\nkpt_shape: [2, 3]" * (task == "pose")
    return write_files(root, {"data.yaml": config})


def get_splits_by_source(dataset):
    splits = defaultdict(set)
    for path, split in zip(dataset.images.path, dataset.images.split.tolist(), strict=True):
        splits[parse_source_path(path).rpartition("/")[2]].add(split)
    return splits


@given(st.tuples(st.integers(1, 700), st.integers(1, 700)), st.integers(32, 300))
def test_every_box_that_fits_the_overlap_is_inside_a_window(image_size, size):
    _, windows = compute_windows(np.array([image_size]), size)
    assert (windows[:, 2:] - windows[:, :2] == np.minimum(image_size, size)).all()
    assert ((windows[:, :2] >= 0) & (windows[:, 2:] <= image_size)).all()
    starts = np.random.default_rng(0).uniform(0, image_size, (2000, 1, 2))
    stops = np.minimum(starts + size // 5, image_size)
    assert ((windows[:, :2] <= starts) & (stops <= windows[:, 2:])).all(axis=2).any(axis=1).all()


@pytest.mark.parametrize("task", ["detect", "segment", "obb", "pose"])
def test_labels_follow_pixels_and_every_object_is_whole_in_a_window(tmp_path, output_directory, task):
    root = write_dataset(tmp_path / "data", task, image_count=2)
    synth.convert(root, slice=SLICE_SIZE, out=output_directory)
    sliced = load_dataset(output_directory, {})
    assert (sliced.task, len(sliced.images)) == (task, 12)
    whole_objects, partial_count = set(), 0
    for row, path in enumerate(sliced.images.path):
        pixels = cv2.imread(str(output_directory / path))
        source_name = parse_source_path(path).rpartition("/")[2]
        source = cv2.imread(str(root / "images" / source_name))
        left, top, right, bottom = map(int, re.findall(r"_(\d+)", path))
        np.testing.assert_array_equal(pixels, source[top:bottom, left:right])
        y, x = np.indices(pixels.shape[:2]) + 0.5
        for class_id in range(CLASS_COUNT):
            mask = pixels[..., 0] == class_id + 1
            visible_fraction = mask.sum() / (source[..., 0] == class_id + 1).sum()
            objects = sliced.objects[(sliced.objects.image == row) & (sliced.objects.cls == class_id)]
            if not len(objects):
                assert visible_fraction < 0.12
                continue
            assert visible_fraction > 0.08
            shape = objects.polygon[0] or shapely.box(*objects.box[0])
            assert mask[shapely.contains_xy(shape.buffer(-0.05), x, y)].all()
            if task != "obb" or visible_fraction == 1:  # a partial oriented box shrinks to stay a rectangle
                assert shapely.contains_xy(shape.buffer(0.05), x[mask], y[mask]).all()
            whole_objects |= {(source_name, class_id)} if visible_fraction == 1 else set()
            partial_count += visible_fraction < 1
            if task == "pose":
                center = np.argwhere(source[..., 0] == class_id + 1).mean(axis=0)[::-1] + 0.5 - (left, top)
                expected = np.array([[*center - 7, 2], [*center + 7, 1]])
                expected[((expected[:, :2] < 0) | (expected[:, :2] > SLICE_SIZE)).any(axis=1)] = 0
                np.testing.assert_allclose(objects.keypoints[0], expected, atol=0.01)
    assert len(whole_objects) == 2 * CLASS_COUNT
    assert partial_count >= 4


def test_no_source_spans_two_splits_on_rerun_or_when_read_again(tmp_path, output_directory):
    root = write_dataset(tmp_path / "data", image_count=10)
    expected = get_splits_by_source(load_and_split(root, {}, seed=0))
    assert expected != get_splits_by_source(load_and_split(root, {}, seed=1))
    for seed, size in enumerate([SLICE_SIZE, 150, None, SLICE_SIZE]):
        synth.convert(root, split="80/10/10", slice=size, seed=seed, out=output_directory, overwrite=True)
        assert get_splits_by_source(load_dataset(output_directory, {})) == expected
    (output_directory / "manifest.jsonl").unlink()
    redrawn = get_splits_by_source(load_and_split(output_directory, {"resplit": True}, seed=3))
    assert sorted(map(tuple, redrawn.values())) == [(0,)] * 8 + [(1,), (2,)]


def test_balance_counts_windows_and_slicing_its_output_keeps_the_lineage(tmp_path, output_directory):
    root = write_dataset(tmp_path / "data", image_count=4)
    counts = load_and_split(root, {"slice": SLICE_SIZE}, seed=0).count_objects(0)
    result = synth.balance(root, slice=SLICE_SIZE, target="max", out=output_directory)
    assert [row.before for row in result.classes] == counts.tolist()
    assert counts.max() > 4
    resliced = load_dataset(output_directory, {"slice": 60})
    is_synthetic = ["/synth_" in path for path in resliced.images.path]
    assert any(is_synthetic)
    assert read_lineage(resliced).is_generated.tolist() == is_synthetic
    with pytest.raises(OutputError, match="holds the dataset being read"):
        synth.balance(output_directory, slice=60, out=output_directory, overwrite=True)


@pytest.mark.parametrize(
    ("suffix", "dtype", "band_count"),
    [(".png", "u1", 1), (".png", "u2", 1), (".png", "u2", 3), (".tif", "f4", 1), (".tif", "u1", 5)],
)
def test_windows_keep_depth_and_bands(tmp_path, suffix, dtype, band_count):
    pixels = (np.random.default_rng(0).random((40, 70, band_count)) * 60_000).astype("u2").astype(dtype)
    root = write_files(tmp_path / "data", {"a.txt": ROW})
    if band_count == 5:
        cv2.imwritemulti(str(root / f"a{suffix}"), list(pixels.transpose(2, 0, 1)))
    else:
        cv2.imwrite(str(root / f"a{suffix}"), pixels)
    sliced = load_dataset(root, {"slice": 40})
    _, pages = cv2.imreadmulti(str(sliced.root / sliced.images.path[-1]), flags=cv2.IMREAD_UNCHANGED)
    np.testing.assert_array_equal(np.dstack(pages), pixels[:, 30:], strict=True)


def test_windows_of_a_rotated_jpeg_are_upright_and_follow_edits(tmp_path):
    root = write_files(tmp_path / "data", {"a.txt": ROW})
    exif = Image.Exif()
    exif[0x0112] = 6  # the stored left edge is the top
    for level in (255, 128):
        image = Image.new("L", (80, 40))
        image.paste(level, (0, 0, 40, 40))
        image.save(root / "a.jpg", exif=exif)
        sliced = load_dataset(root, {"slice": 40})
        means = [np.mean(Image.open(sliced.root / path)) for path in sliced.images.path]
        np.testing.assert_allclose(means, [level, level / 5, 0], atol=2)


def test_objects_larger_than_a_window_and_crowds_are_labelled(tmp_path):
    annotations = {"bbox": [0, 0, 200, 200]}, {"bbox": [38, 0, 30, 20], "iscrowd": 1}
    root = write_files(tmp_path / "data", {"all.json": make_coco(*annotations, size=(200, 200))})
    Image.new("RGB", (200, 200)).save(root / "a.jpg")
    sliced = load_dataset(root, {"slice": 40})
    assert sliced.count_objects().tolist() == [len(sliced.images)]
    assert sliced.objects.box[sliced.objects.crowd].tolist() == [
        [38, 0, 40, 20],
        [6, 0, 36, 20],
        [0, 0, 4, 20],
    ]


@pytest.mark.parametrize(
    ("side", "fraction", "size", "expected"),
    [(1400, 0.01, None, True), (1400, 0.1, None, False), (600, 0.01, None, False), (1400, 0.01, 640, False)],
)
def test_inspect_suggests_slicing_for_small_objects_in_large_images(tmp_path, side, fraction, size, expected):
    root = write_files(tmp_path / "data", {"a.txt": f"0 0.5 0.5 {fraction} {fraction}"})
    Image.new("L", (side, side)).save(root / "a.jpg")
    assert ("small-objects" in list_finding_kinds(synth.inspect(root, slice=size))) == expected


def test_size_must_be_at_least_32(tmp_path):
    with pytest.raises(UsageError, match="at least 32 pixels, not 0"):
        synth.inspect(write_dataset(tmp_path / "data"), slice=0)


def test_small_fragments_are_never_sources(tmp_path, output_directory):
    # The window from x = 80 shows a quarter of the object, and the first window shows all of it.
    root = write_files(tmp_path / "data", {"train/a.txt": "0 0.25 0.5 0.25 0.3", "val/b.txt": ROW})
    Image.effect_noise((260, 100), 60).save(root / "train/a.png")
    Image.linear_gradient("L").save(root / "val/b.png")
    synth.balance(root, slice=SLICE_SIZE, target={"0": 12}, method="duplicate", out=output_directory)
    entries = read_manifest(output_directory)
    assert sum(len(entry["objects"]) for entry in entries if "/a_png" in entry["file"]) == 2
    (source,) = {entry["sources"][0] for entry in entries if entry["kind"] != "original"}
    assert source.endswith("_0_0_100_100.png")


def test_image_that_fits_one_window_is_not_encoded_again(tmp_path):
    root = write_files(tmp_path / "data", "a.jpg", {"a.txt": ROW, "b.txt": ROW})
    Image.linear_gradient("L").save(root / "b.png")
    sliced = load_dataset(root, {"slice": SLICE_SIZE})
    assert (sliced.root / sliced.images.path[0]).read_bytes() == (root / "a.jpg").read_bytes()


def test_windows_stay_in_the_split_of_their_image_when_both_are_merged(tmp_path, output_directory):
    root = write_dataset(tmp_path / "data", image_count=10)
    synth.convert(root, slice=SLICE_SIZE, out=output_directory)
    merged = load_and_split([output_directory, root], {"split": "40/30/30"}, seed=0)
    assert len(merged.images) == 70
    assert sorted(map(tuple, get_splits_by_source(merged).values())) == [(0,)] * 4 + [(1,)] * 3 + [(2,)] * 3


def test_skip_source_covers_all_windows_of_an_image_or_object(tmp_path):
    sliced = load_dataset(write_dataset(tmp_path / "data", image_count=2), {"slice": SLICE_SIZE})
    is_skipped_image, is_skipped_object = find_skipped_sources(sliced, ["images/a.png", "images/b.png#2"])
    assert is_skipped_image.tolist() == [True] * 6 + [False] * 6
    # The object with index `i` has the class `i`.
    assert is_skipped_object.tolist() == ((sliced.objects.image < 6) | (sliced.objects.cls == 2)).tolist()
    _, is_skipped_object = find_skipped_sources(sliced, [f"{sliced.images.path[0]}#2"])
    assert is_skipped_object.sum() > 1
    assert is_skipped_object.tolist() == ((sliced.objects.image < 6) & (sliced.objects.cls == 2)).tolist()


def test_skip_source_indexes_objects_per_window_in_a_written_output(tmp_path, output_directory):
    synth.convert(write_dataset(tmp_path / "data"), slice=SLICE_SIZE, out=output_directory)
    written = load_dataset(output_directory, {"slice": SLICE_SIZE})
    _, is_skipped_object = find_skipped_sources(written, [f"{written.images.path[0]}#0"])
    assert np.flatnonzero(is_skipped_object).tolist() == [0]


def test_renamed_images_keep_the_splits_of_a_sliced_output(tmp_path, output_directory):
    root = write_dataset(tmp_path / "data", image_count=10)
    expected = load_and_split(root, {"split": "40/30/30"}, seed=0).images.split.tolist()
    synth.convert(root, split="40/30/30", slice=SLICE_SIZE, out=output_directory)
    for path in list(root.glob("*/*")):
        path.rename(path.with_stem(f"renamed_{path.stem}"))
    assert load_and_split(root, {"splits_from": output_directory}, seed=1).images.split.tolist() == expected
