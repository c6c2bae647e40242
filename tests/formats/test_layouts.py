"""Test the discovery of dataset roots, splits and label formats."""

import unicodedata

import pytest

from synth.core import limits
from synth.core.errors import DataError, UsageError
from synth.formats import parse_formats, read_dataset
from tests.formats.files import (
    BOX,
    ROW,
    encode_noise_image,
    get_splits,
    list_errors,
    list_finding_kinds,
    list_objects,
    make_coco,
    make_voc,
    make_yolo_files,
    write_and_read,
    write_files,
)

NAMES = "names: [cat]\n"
EXPECTED_SPLITS = {"train/images/a.jpg": "train", "valid/images/b.jpg": "val", "test/images/c.jpg": "test"}


@pytest.mark.parametrize(
    "config",
    [
        "train: ../train/images\nval: ../valid/images\ntest: ../test/images",
        "train: /Users/x/set/train/images\nvalid: /Users/x/set/valid/images",
        "train: D:\\set\\train\\images\nval: D:\\set\\valid\\images\ntest:",
        "path: /content/set\ntrain: [train/images]\nvalidation: valid/images\ntest: gone/images",
        "train: train\nval: valid\ntest: test",
        "",
    ],
)
def test_paths_in_data_yaml_are_resolved(tmp_path, config):
    files = make_yolo_files(*(path[:-4] for path in EXPECTED_SPLITS))
    dataset = write_and_read(tmp_path, files, {"data.yaml": NAMES + config})
    assert get_splits(dataset) == get_splits(read_dataset(tmp_path / "data.yaml")) == EXPECTED_SPLITS
    assert list_finding_kinds(dataset) == list_finding_kinds(dataset, "note")


def test_a_stale_path_is_reported_with_its_resolved_path(tmp_path):
    dataset = write_and_read(
        tmp_path, make_yolo_files("train/images/a"), {"data.yaml": NAMES + "train: /old/train/images"}
    )
    assert "`train: /old/train/images` was found at train/images" in str(dataset.findings[0])


def test_a_copy_is_read_rather_than_the_dataset_that_its_yaml_names(tmp_path):
    config = {"data.yaml": f"{NAMES}train: {tmp_path}/first/train/images"}
    write_files(tmp_path / "first", make_yolo_files("train/images/a"), config)
    assert get_splits(write_and_read(tmp_path / "copy", make_yolo_files("train/images/b"), config)) == {
        "train/images/b.jpg": "train"
    }


def test_data_yaml_can_be_outside_the_dataset_root(tmp_path):
    config = {"configs/pets.yaml": NAMES + "path: ../sets/pets\ntrain: images/train\nval: images/val"}
    write_files(
        tmp_path,
        make_yolo_files("sets/pets/images/train/a", "sets/pets/images/val/b", "sets/other/images/c"),
        config,
    )
    dataset = read_dataset(tmp_path / "configs/pets.yaml")
    assert dataset.root == tmp_path / "sets/pets"
    assert get_splits(dataset) == {"images/train/a.jpg": "train", "images/val/b.jpg": "val"}


def test_data_yaml_takes_precedence_over_directory_names(tmp_path):
    config = {"data.yaml": NAMES + "train: [images/day, images/night]\nval: images/test"}
    dataset = write_and_read(
        tmp_path, make_yolo_files("images/day/a", "images/night/b", "images/test/c", "images/old/d"), config
    )
    assert list(get_splits(dataset).values()) == ["train", "train", "val"]
    assert list_finding_kinds(dataset) == ["images-ignored"]


def test_val_that_repeats_train_is_ignored(tmp_path):
    dataset = write_and_read(
        tmp_path, make_yolo_files("images/a"), {"data.yaml": NAMES + "train: images\nval: images"}
    )
    assert get_splits(dataset) == {"images/a.jpg": "train"}


def test_download_is_never_run(tmp_path):
    script = f"download: |\n  open(r'{tmp_path}/ran', 'w')\n"
    write_and_read(
        tmp_path, make_yolo_files("images/a"), {"data.yaml": NAMES + "train: images\nval: gone\n" + script}
    )
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "expected",
    [
        {"images/train/a": "train", "images/val/a": "val"},
        {"a": None, "b": None},
        {"trainingset/a": "train", "testset/b": "test"},
        {"obj_train_data/a": "train", "obj_Validation_data/b": "val"},
        {"images/beaker/a": None, "images/test_tube/b": None},
        {"my_test_data/train/images/a": "train", "my_test_data/val/images/a": "val"},
        {"images/val2017/a": None},
    ],
)
def test_splits_are_inferred_from_directory_names(tmp_path, expected):
    dataset = write_and_read(tmp_path, make_yolo_files(*expected))
    assert get_splits(dataset) == {f"{stem}.jpg": split for stem, split in expected.items()}
    assert len(dataset.objects) == len(expected)


def test_label_directory_can_have_any_name(tmp_path):
    dataset = write_and_read(
        tmp_path, "photos/a.JPG", "photos/b.jpg", {"boxes/a.txt": ROW, "boxes/b.jpg.txt": ROW}
    )
    assert list_objects(dataset) == [("photos/a.JPG", "0", BOX), ("photos/b.jpg", "0", BOX)]


def test_pairing_ignores_case_and_unicode_form(tmp_path):
    image = unicodedata.normalize("NFD", "images/고양이 é A.jpg")
    assert list_objects(write_and_read(tmp_path, image, {"labels/고양이 é a.txt": ROW})) == [
        (image, "0", BOX)
    ]


def test_list_files_assign_splits(tmp_path):
    lists = {"train.txt": "data/old/a.jpg\r\nC:\\old\\b.jpg\ngone.jpg\n", "val.txt": "\ufeffc\n"}
    dataset = write_and_read(tmp_path, make_yolo_files("a", "b", "c", "d"), lists, {"classes.txt": "cat"})
    assert get_splits(dataset) == {"a.jpg": "train", "b.jpg": "train", "c.jpg": "val", "d.jpg": None}
    assert list_finding_kinds(dataset) == ["listed-image-missing", "images-unlisted"]


def test_a_list_that_data_yaml_leaves_out_stays_out_of_train(tmp_path):
    lists = {f"{split}.txt": f"./images/{split}.jpg" for split in ("train", "val", "test")}
    config = {"data.yaml": NAMES + "train: train.txt\nval: val.txt"}
    dataset = write_and_read(
        tmp_path, make_yolo_files("images/train", "images/val", "images/test"), lists, config
    )
    assert get_splits(dataset) == {f"images/{split}.jpg": split for split in ("train", "val", "test")}


def test_an_image_in_two_lists_is_removed_from_train(tmp_path):
    dataset = write_and_read(
        tmp_path, make_yolo_files("a", "b"), {"train.txt": "a.jpg\nb.jpg", "test.txt": "b.jpg"}
    )
    assert get_splits(dataset) == {"a.jpg": "train", "b.jpg": "test"}
    assert list_finding_kinds(dataset, "repair") == ["image-in-two-splits"]


def test_conflicting_lists_are_an_error(tmp_path):
    dataset = write_and_read(
        tmp_path, make_yolo_files("a", "b"), {"train.txt": "a.jpg", "old/train.txt": "b.jpg"}
    )
    assert list_finding_kinds(dataset, "error") == ["competing-lists"]


def test_image_sets_of_two_voc_years_are_combined(tmp_path):
    for year in ("VOC2007", "VOC2012"):
        lists = {"trainval": "a\nb", "val": "b", "cat_train": "a 1\nb -1"}
        write_files(tmp_path / year, {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()})
        write_files(tmp_path / year, {"ImageSets/Segmentation/val.txt": "a"}, "SegmentationClass/a.png")
        for stem in "ab":
            write_files(tmp_path / year, f"JPEGImages/{stem}.jpg", {f"Annotations/{stem}.xml": make_voc()})
    dataset = read_dataset(tmp_path)
    assert list(get_splits(dataset).values()) == ["train", "val", "train", "val"]
    assert list_finding_kinds(dataset) == ["images-ignored"]


def test_one_of_several_formats_is_read(tmp_path):
    write_files(tmp_path, "a.jpg", {"a.xml": make_voc("from voc"), "boxes.csv": "a.jpg,10,15,40,35,from csv"})
    dataset = read_dataset(tmp_path)
    assert list_objects(dataset) == [("a.jpg", "from voc", BOX)]
    assert list_finding_kinds(dataset) == ["several-formats"]
    assert read_dataset(tmp_path, "csv").names == read_dataset(tmp_path / "boxes.csv").names == ("from csv",)


def test_a_complete_format_is_preferred_to_a_partial_one(tmp_path):
    complete_labels = make_coco({}, {"image_id": 1}, images=["a.jpg", "b.jpg"])
    assert (
        write_and_read(
            tmp_path, make_yolo_files("a"), "b.jpg", {"labels.json": complete_labels}
        ).source_format
        == "coco"
    )


def test_numeric_text_files_do_not_mask_errors_in_other_formats(tmp_path):
    assert (
        list_finding_kinds(
            write_and_read(tmp_path, "a.jpg", {"notes.txt": "1 2 3 4", "labels.json": make_coco({})})
        )
        == []
    )
    with pytest.raises(DataError, match="not valid JSON"):
        write_and_read(tmp_path, {"labels.json": '{"categories": ['})


def test_formats_that_each_label_a_part_are_ambiguous(tmp_path):
    with pytest.raises(DataError, match="--input-format"):
        write_and_read(tmp_path, make_yolo_files("a"), "b.jpg", {"b.xml": make_voc()})


def test_system_files_and_earlier_output_are_ignored(tmp_path):
    system_files = dict.fromkeys([".DS_Store", "images/Thumbs.db", "labels.cache", "images/._a.jpg"], b"\0")
    earlier_output = {
        "balanced/manifest.jsonl": '{"file":"","split":"","kind":""}',
        "balanced/data.yaml": NAMES,
    }
    training_run = {"runs/detect/train/args.yaml": "", "runs/detect/train/weights/best.pt": ""}
    label_files = make_yolo_files("images/a", "__MACOSX/images/a", "balanced/images/train/a")
    dataset = write_and_read(
        tmp_path,
        system_files,
        earlier_output,
        training_run,
        label_files,
        "runs/detect/train/results.png",
        {"x.names": "cat"},
    )
    assert (list_objects(dataset), list_finding_kinds(dataset)) == ([("images/a.jpg", "cat", BOX)], [])


def test_backgrounds_are_kept_and_orphan_labels_are_reported(tmp_path):
    texts = {"labels/empty.txt": "", "labels/orphan.txt": ROW, "labels/README.txt": "About", "x.names": "cat"}
    dataset = write_and_read(
        tmp_path, make_yolo_files("images/a"), "images/empty.jpg", "images/more/none.jpg", "plot.png", texts
    )
    assert dataset.images.label_file.tolist() == ["labels/a.txt", "labels/empty.txt", ""]
    assert [(finding.kind, finding.file) for finding in dataset.findings] == [
        ("label-without-image", "labels/orphan.txt"),
        ("images-ignored", ""),
    ]


def test_a_label_file_that_matches_two_images_is_an_error(tmp_path):
    dataset = write_and_read(tmp_path, make_yolo_files("images/a", "images/b"), "images/a.png")
    assert [finding.image for finding in dataset.findings if finding.severity == "error"] == [
        "images/a.jpg",
        "images/a.png",
    ]


def test_a_label_does_not_match_an_image_in_another_split(tmp_path):
    dataset = write_and_read(
        tmp_path, make_yolo_files("train/images/a"), "valid/images/b.jpg", {"train/labels/b.txt": ROW}
    )
    assert list_objects(dataset) == [("train/images/a.jpg", "0", BOX)]


def test_a_truncated_image_is_an_error_and_the_rest_is_read(tmp_path):
    dataset = write_and_read(tmp_path, make_yolo_files("a", "b"), {"b.jpg": encode_noise_image()[:900]})
    assert list_objects(dataset) == [("a.jpg", "0", BOX)]
    assert list_errors(dataset) == [("image-truncated", "b.jpg", 0)]


def test_symlinks_are_followed_and_broken_ones_are_reported(tmp_path):
    write_files(tmp_path, "store/a.jpg", {"set/labels/a.txt": ROW})
    (tmp_path / "set/images").symlink_to(tmp_path / "store")
    (tmp_path / "set/loop").symlink_to(tmp_path)
    (tmp_path / "store/b.jpg").symlink_to(tmp_path / "gone.jpg")
    dataset = read_dataset(tmp_path / "set")
    assert list_objects(dataset) == [("images/a.jpg", "0", BOX)]
    assert list_errors(dataset) == [("image-unreadable", "images/b.jpg", 0)]


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"a.txt": ROW}, "no images"),
        ({"a.jpg": encode_noise_image(), "a.txt": "A caption."}, "no labels"),
        ({"one/data.yaml": NAMES, "two/data.yaml": NAMES}, "several datasets"),
        (make_yolo_files("deep/" * (limits.MAX_DIRECTORY_DEPTH + 1) + "a"), "limit of 40"),
        (make_yolo_files("a") | {"data.yaml": "#" * (limits.MAX_CONFIG_BYTES + 1)}, "over the limit"),
        (make_yolo_files("a") | {"data.yaml": "names: " + "[" * 1200}, "nests too deeply"),
    ],
)
def test_invalid_datasets_raise_data_error(tmp_path, files, expected_message):
    with pytest.raises(DataError, match=expected_message):
        write_and_read(tmp_path, files)


def test_format_names_are_normalized_and_validated():
    assert parse_formats("YOLO, csv,yolo") == parse_formats(["yolo", "csv"]) == ("yolo", "csv")
    with pytest.raises(UsageError, match="Did you mean 'coco'"):
        parse_formats("cocoa")
