"""Test that held-out images are recognised by their directory or their CSV column."""

import pytest

from synth.core.dataset import TEST, TRAIN, UNSPLIT, VAL
from tests.formats.files import write_and_read


@pytest.mark.parametrize(
    ("train_directory", "directory", "expected"),
    [
        ("train", "holdout", TEST),
        ("train", "Held-Out", TEST),
        ("train", "hold_out_set", TEST),
        ("train", "unseen", TEST),
        ("train", "dev", VAL),
        ("train", "evaluation", VAL),
        ("train2017", "test-dev2017", TEST),
        ("dev/train", "dev/test", TEST),
        ("train", "devices", UNSPLIT),
    ],
)
def test_directory_names_a_held_out_split(tmp_path, train_directory, directory, expected):
    stems = (f"{train_directory}/a", f"{directory}/b")
    labels = {f"labels/{stem}.txt": "0 0.5 0.5 0.2 0.2" for stem in stems}
    images = write_and_read(tmp_path, *(f"images/{stem}.jpg" for stem in stems), labels).images
    assert dict(zip(images.path, images.split, strict=True)) == {
        f"images/{stems[0]}.jpg": TRAIN,
        f"images/{stems[1]}.jpg": expected,
    }


@pytest.mark.parametrize(
    ("columns", "cells", "expected"),
    [
        ("is_valid", ["False", "True", "True"], [TRAIN, VAL]),
        ("is_valid", ["False", "True", "False"], [TRAIN, VAL]),
        ("Is Test", ["0", "1", "1"], [TRAIN, TEST]),
        ("is_training_image", ["yes", "no", "no"], [TRAIN, TEST]),
        ("holdout", ["", "TRUE", "TRUE"], [UNSPLIT, TEST]),
        ("train,val,test", ["1,0,0", "0,1,0", "0,1,0"], [TRAIN, VAL]),
        ("partition", ["train", "holdout", "holdout"], [TRAIN, TEST]),
        ("split", ["train", "public_test", "public_test"], [TRAIN, TEST]),
        ("valid", ["False", "True", "True"], [UNSPLIT, UNSPLIT]),
        ("note", ["blurred", "test", "test"], [UNSPLIT, UNSPLIT]),
    ],
)
def test_csv_column_names_a_held_out_split(tmp_path, columns, cells, expected):
    rows = [f"{stem}.jpg,cat,10,15,40,35,{cell}" for stem, cell in zip("abb", cells, strict=True)]
    text = "\n".join([f"filename,class,xmin,ymin,xmax,ymax,{columns}", *rows])
    dataset = write_and_read(tmp_path, "images/a.jpg", "images/b.jpg", {"boxes.csv": text})
    assert dataset.images.split.tolist() == expected
