"""Test `exclude`, competing split lists, and several datasets in one command."""

import html
import io
import json
import re
import shlex
import shutil
import zlib

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import synth
from synth.cli.main import main
from synth.core.errors import DataError, UsageError
from synth.datasets.loading import load_and_split, load_dataset
from synth.formats.manifest import read_lineage, read_manifest
from tests.formats.files import (
    BOX,
    ROW,
    get_splits,
    list_finding_kinds,
    list_objects,
    make_coco,
    make_voc,
    write_files,
)

CSV_HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
KITTI_ROW = "cat 0.00 0 -1.20 10.00 15.00 40.00 35.00 0.3 0.2 0.5 1.0 1.5 9.0 -1.10"
LABELME_FILE = {
    "shapes": [{"label": "cat", "shape_type": "rectangle", "points": [BOX[:2], BOX[2:]]}],
    "imagePath": "a.jpg",
}


def make_images(*paths):
    """Return the content by path of 100×50 JPEG images, each with different pixels."""
    files = {}
    for path in paths:
        pixels = np.random.default_rng(zlib.crc32(path.encode())).integers(256, size=(5, 10, 3), dtype="u1")
        Image.fromarray(pixels).resize((100, 50)).save(buffer := io.BytesIO(), "JPEG")
        files[path] = buffer.getvalue()
    return files


def write_yolo(root, stems, names="[cat]", row=ROW):
    """Write a YOLO dataset whose images differ from those under any other root name."""
    images = make_images(*(f"{root.name}/images/{stem}.jpg" for stem in stems))
    write_files(root.parent, images)
    return write_files(root, {f"labels/{stem}.txt": row for stem in stems}, {"data.yaml": f"names: {names}"})


def list_paths(dataset, **options):
    return load_dataset(dataset, options).images.path.tolist()


def read_output_splits(directory):
    entries = read_manifest(directory)
    return {entry["sources"][0]: entry["split"] for entry in entries if entry["kind"] == "original"}


@pytest.mark.parametrize(
    "pattern",
    ["b?1?.*", "b*.jpg", "b*.txt", "labels/b[1].txt", "**/b?1?.txt", "data/images/b[1].jpg", "{}/labels/b*"],
)
def test_excluding_an_image_or_its_label_file_leaves_out_the_image(tmp_path, pattern):
    root = write_yolo(tmp_path / "data", ["a", "b[1]"])
    write_files(root, make_images("images/empty.jpg"), {"labels/b[1].txt": "0 invalid row"})
    pattern = pattern.format(root)
    dataset = load_dataset(root, {"exclude": [pattern]})
    assert dataset.images.path.tolist() == ["images/a.jpg", "images/empty.jpg"]
    assert not list_finding_kinds(dataset, "repair")


@pytest.mark.parametrize(
    ("labels", "pattern"),
    [
        ({"1.csv": CSV_HEADER + "a.jpg,cat,10,15,40,35", "2.csv": "damaged"}, "2.csv"),
        ({"1.json": make_coco({}), "2.json": make_coco({}, images=["b.jpg"])}, "2.json"),
        ({"a.xml": make_voc(), "b.xml": make_voc()}, "b.xml"),
        ({"a.xml": make_voc(), "xml/7.xml": make_voc(head="<filename>b.jpg</filename>")}, "xml/"),
        ({"a.txt": ROW, "b.xml": make_voc()}, "*.xml"),
        ({"a.json": LABELME_FILE, "b.json": "damaged"}, "b.json"),
        ({"label_2/a.txt": KITTI_ROW, "label_2/b.txt": KITTI_ROW}, "b.txt"),
        ({"a.txt": ROW, "annotations/all.json": make_coco({}, images=["b.jpg"])}, "annotations"),
    ],
)
def test_excluded_labels_never_leave_a_false_background(tmp_path, labels, pattern):
    root = write_files(tmp_path / "data", make_images("a.jpg", "b.jpg"), labels)
    assert list_paths(root, exclude=pattern) == ["a.jpg"]


def test_excluding_one_label_table_keeps_the_backgrounds_of_other_splits(tmp_path):
    images = make_images("train/a.jpg", "train/empty.jpg", "val/b.jpg")
    tables = {"train.csv": CSV_HEADER + "a.jpg,cat,10,15,40,35", "val.csv": "damaged"}
    root = write_files(tmp_path / "data", images, tables)
    assert list_paths(root, exclude="val.csv") == ["train/a.jpg", "train/empty.jpg"]


def test_labels_of_an_excluded_image_do_not_move_to_another_of_its_name(tmp_path):
    table = CSV_HEADER + "x/a.jpg,dog,1,1,9,9\ny/b.jpg,cat,10,15,40,35"
    root = write_files(tmp_path / "data", make_images("x/a.jpg", "y/a.jpg", "y/b.jpg"), {"all.csv": table})
    assert list_objects(load_dataset(root, {"exclude": "x"})) == [("y/b.jpg", "cat", BOX)]


def test_exclude_resolves_an_ambiguous_image_and_skips_a_damaged_one(tmp_path):
    root = write_files(
        write_yolo(tmp_path / "data", "ab"), make_images("images/a.png"), {"images/b.jpg": "x"}
    )
    dataset = load_dataset(root, {"exclude": ["*.png", "b.jpg"]})
    assert list_objects(dataset) == [("images/a.jpg", "cat", BOX)]


def test_exclude_applies_in_memory_and_must_match(tmp_path):
    root = write_yolo(tmp_path / "data", "ab")
    for dataset in (root, load_dataset(root, {})):
        assert list_paths(dataset, exclude="b.txt") == ["images/a.jpg"]
        with pytest.raises(UsageError, match=r"'c\.txt' matches no file"):
            list_paths(dataset, exclude="c.txt")


def write_folds(root):
    """Write two folds of split lists over the images a to d."""
    folds = {"train1": "ab", "val1": "c", "test1": "d", "train2": "cd", "val2": "a", "test2": "b"}
    lists = {
        f"{name}.txt": "\n".join(f"images/{stem}.jpg" for stem in stems) for name, stems in folds.items()
    }
    return write_files(write_yolo(root, "abcd"), lists)


def test_config_selects_among_competing_lists(tmp_path):
    config = {"data.yaml": "train: train2.txt\nval: val2.txt\nnames: [cat]"}
    dataset = load_dataset(write_files(write_folds(tmp_path / "data"), config), {})
    assert list(get_splits(dataset).values()) == ["val", "test", "train", "train"]


def test_error_for_competing_lists_shows_flags_that_select_one(tmp_path):
    with pytest.raises(DataError) as error:
        load_dataset(root := write_folds(tmp_path / "data"), {})
    dataset = load_dataset(root, {"exclude": re.findall(r"--exclude (\S+)", str(error.value))})
    assert list(get_splits(dataset).values()) == ["train", "train", "val", "test"]


def test_datasets_merge_by_class_name_and_keep_their_splits(tmp_path):
    first = write_yolo(tmp_path / "first", ["train/a", "val/b"], "[red cat, Dog]")
    labels = {
        "test/a.xml": make_voc("dog"),
        "test/b.xml": make_voc("red  cat"),
        "test/c.xml": make_voc("ant"),
    }
    second = write_files(tmp_path / "second", make_images("test/a.jpg", "test/b.jpg", "test/c.jpg"), labels)
    merged = load_dataset([first, second], {})
    assert merged.names == ("red cat", "Dog", "ant", "dog")
    assert "class-names-alike" in list_finding_kinds(merged)
    options = {"rename": {"dog": "Dog"}, "drop_class": ["ant"], "exclude": "first/images/val"}
    merged = load_dataset([first, second], options)
    assert merged.names == ("red cat", "Dog")
    assert list(get_splits(merged).values()) == ["train", "test", "test", "test"]
    assert list_objects(merged) == [
        ("first/images/train/a.jpg", "red cat", BOX),
        ("second/test/a.jpg", "Dog", BOX),
        ("second/test/b.jpg", "red cat", BOX),
    ]


def test_merged_coco_datasets_keep_each_image_licence(tmp_path, output_directory):
    for name in "ab":
        document = make_coco({}, images=[f"{name}.jpg"]) | {
            "licenses": [{"id": 1, "name": f"licence {name}"}]
        }
        document["images"][0]["license"] = 1
        write_files(tmp_path / name, make_images(f"{name}.jpg"), {"all.json": document})
    synth.convert([tmp_path / "a", tmp_path / "b"], format="coco", out=output_directory)
    written = json.loads((output_directory / "annotations/instances_train.json").read_text())
    name_by_id = {entry["id"]: entry["name"] for entry in written["licenses"]}
    assert [name_by_id[image["license"]] for image in written["images"]] == ["licence a", "licence b"]
    assert len({image["id"] for image in written["images"]}) == 2


def test_leaks_are_removed_across_datasets_that_are_named_after_splits(tmp_path):
    train, valid = write_yolo(tmp_path / "train", "ab"), write_yolo(tmp_path / "valid", "c")
    shutil.copy(valid / "images/c.jpg", train / "images/b.jpg")
    merged = load_and_split([train, valid], {}, seed=0)
    assert get_splits(merged) == {"train/images/a.jpg": "train", "valid/images/c.jpg": "val"}


def test_incompatible_or_repeated_datasets_are_rejected(tmp_path):
    boxes = write_yolo(tmp_path / "boxes", "a")
    polygons = write_yolo(tmp_path / "polygons", "a", row="0 0.1 0.3 0.4 0.3 0.4 0.7")
    with pytest.raises(UsageError, match="boxes has the task detect and polygons has segment"):
        load_dataset([boxes, polygons], {})
    assert [box for *_, box in list_objects(load_dataset([boxes, polygons], {"task": "detect"}))] == [BOX] * 2
    with pytest.raises(UsageError, match="given twice"):
        load_dataset([boxes, boxes], {})


def test_errors_name_the_dataset_and_can_be_skipped(tmp_path):
    roots = [write_yolo(tmp_path / "x/data", "a"), write_yolo(tmp_path / "y/data", "b", row="0 1")]
    with pytest.raises(DataError, match=r"data-2/labels/b\.txt:1"):
        load_dataset(roots, {})
    assert list_paths(roots, skip_invalid=True) == ["data/images/a.jpg"]


def test_zips_keep_splits_on_rerun_and_the_report_reproduces_the_output(tmp_path, output_directory):
    stems = [f"{letter}{letter}" for letter in "abcdefghij"]
    archives = [
        shutil.make_archive(tmp_path / name, "zip", write_yolo(tmp_path / name, stems))
        for name in ("march", "april")
    ]
    synth.convert(archives[0], split="60/20/20", out=output_directory)
    expected = {f"march/{path}": split for path, split in read_output_splits(output_directory).items()}
    options = {"target": 20, "seed": 5, "exclude": ["april/images/a*"]}
    synth.balance(archives, out=output_directory, overwrite=True, **options)
    assert expected.items() <= read_output_splits(output_directory).items()
    manifest = read_manifest(output_directory)
    preview = synth.preview(archives, splits_from=output_directory, out=tmp_path / "sheet.jpg", **options)
    sources_by_file = {entry["file"]: entry["sources"] for entry in manifest}
    assert {example.source in sources_by_file[example.file] for example in preview.examples} == {True}

    report = html.unescape((output_directory / "report.html").read_text("utf-8"))
    arguments = shlex.split(re.search(r"synth (balance /[^<]*)", report)[1])
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert read_manifest(output_directory) == manifest

    merged = load_dataset([output_directory, write_yolo(tmp_path / "may", "z")], {})
    generated_count = sum(entry["kind"] != "original" for entry in manifest)
    assert read_lineage(merged).is_generated.sum() == generated_count > 0


@pytest.mark.parametrize("is_zipped", [False, True])
def test_labels_applies_only_to_the_merged_dataset_that_contains_it(tmp_path, is_zipped):
    files = {"old.csv": CSV_HEADER + "a.jpg,old,10,15,40,35", "new.csv": CSV_HEADER + "a.jpg,new,10,15,40,35"}
    first = write_files(tmp_path / "first", files | make_images("a.jpg"))
    labels = "new.csv" if is_zipped else first / "new.csv"
    first = shutil.make_archive(first, "zip", first) if is_zipped else first
    merged = load_dataset([first, write_yolo(tmp_path / "second", "bc")], {"labels": labels})
    assert (merged.names, merged.count_objects().tolist()) == (("new", "cat"), [1, 2])


def test_splits_from_reads_a_zipped_output(tmp_path, output_directory):
    root = write_yolo(tmp_path / "data", "abcdefghij")
    synth.convert(root, split="40/30/30", seed=0, out=output_directory)
    archive = shutil.make_archive(tmp_path / "earlier", "zip", output_directory)
    expected = get_splits(load_and_split(root, {"split": "40/30/30"}, seed=0))
    assert get_splits(load_and_split(root, {"splits_from": archive}, seed=1)) == expected
