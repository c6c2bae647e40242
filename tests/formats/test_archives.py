"""Test reading a dataset from a zip archive."""

import os
import zipfile

import pytest

from synth.core import limits
from synth.core.errors import DataError
from synth.formats import read_dataset
from tests.formats.files import BOX, get_splits, list_objects, make_yolo_files, write_files


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(("prefix", "separator"), [("", "/"), ("export/", "/"), ("./", "/"), ("", "\\")])
def test_zip_is_read_like_a_directory(tmp_path, prefix, separator):
    files = make_yolo_files("train/images/a", "valid/images/고양이") | {
        "data.yaml": "train: ../train/images\nval: ../valid/images\nnames: [cat]"
    }
    members = {(prefix + name).replace("/", separator): content for name, content in files.items()}
    dataset = read_dataset(write_zip(tmp_path / "a.ZIP", members | {"__MACOSX/._a.jpg": "x"}))
    assert get_splits(dataset) == {"train/images/a.jpg": "train", "valid/images/고양이.jpg": "val"}
    assert list_objects(dataset) == list_objects(read_dataset(write_files(tmp_path / "directory", files)))
    assert dataset.location == tmp_path / "a.ZIP"


@pytest.mark.parametrize(
    "name", ["../x.txt", "a/../../x.txt", "..\\x.txt", "/x.txt", "C:/x.txt", "a/C:x.txt"]
)
def test_path_outside_the_archive_is_rejected(tmp_path, name):
    with pytest.raises(DataError, match="outside the archive's directory"):
        read_dataset(write_zip(tmp_path / "a.zip", make_yolo_files("a") | {name: "x"}))
    assert [path.name for path in tmp_path.rglob("*")] == ["a.zip"]


def test_links_and_config_paths_do_not_leave_the_archive(tmp_path):
    outside = write_files(tmp_path / "outside", make_yolo_files("images/b"), {"test.txt": "private"})
    link = zipfile.ZipInfo("images/link")
    link.external_attr = 0o120777 << 16
    config = f"train: images\nval: {outside}\ntest: {outside}/test.txt\nnames: [cat]"
    files = make_yolo_files("images/a") | {"data.yaml": config, link: str(outside)}
    dataset = read_dataset(write_zip(tmp_path / "a.zip", files))
    assert list_objects(dataset) == [("images/a.jpg", "cat", BOX)]
    assert "private" not in str(dataset.findings)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_DATASET_FILES", 2, "limit of 2 files"),
        ("MAX_DIRECTORY_DEPTH", 0, "nests deeper"),
        ("MAX_LABEL_BYTES", 10, "over the limit of 10 bytes"),
        ("MAX_IMAGE_BYTES", 100, "over the limit of 100 bytes"),
        ("MAX_IMAGE_BYTES", 100_000, "100 times its size"),
    ],
)
def test_limits_apply_before_extraction(tmp_path, cache_directory, monkeypatch, limit, value, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(DataError, match=message):
        read_dataset(write_zip(tmp_path / "a.zip", make_yolo_files("images/a") | {"x": bytes(3_000_000)}))
    assert not cache_directory.exists()


def test_damaged_zip_is_an_error_and_is_not_cached(tmp_path, cache_directory):
    content = write_zip(tmp_path / "a.zip", make_yolo_files("a")).read_bytes()
    for damaged in (content[:-40], content[:500] + bytes(20) + content[520:]):
        (tmp_path / "a.zip").write_bytes(damaged)
        with pytest.raises(DataError, match=r"a\.zip can't be read as a zip archive"):
            read_dataset(tmp_path / "a.zip")
    assert not list(cache_directory.glob("synth/datasets/*"))


def test_changed_zip_is_extracted_again_and_the_unused_copy_expires(tmp_path):
    first = read_dataset(write_zip(tmp_path / "a.zip", make_yolo_files("a")))
    os.utime(first.root, (0, 0))
    assert read_dataset(tmp_path / "a.zip").root == first.root
    os.utime(first.root, (0, 0))
    second = read_dataset(write_zip(tmp_path / "a.zip", make_yolo_files("b")))
    assert list(get_splits(second)) == ["b.jpg"]
    assert not first.root.exists()


def test_error_for_a_zip_without_images_names_the_zip(tmp_path):
    with pytest.raises(DataError, match=r"no images in .*labels\.zip"):
        read_dataset(write_zip(tmp_path / "labels.zip", {"a.txt": "0 0.5 0.5 0.1 0.1"}))
