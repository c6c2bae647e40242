import cv2
import numpy as np
import pytest
import shapely
from PIL import Image

import synth
from synth.datasets.loading import load_dataset
from tests.checks.builders import get_finding_kinds, make_smooth_image, write_labelled_image

BOX = [24, 16, 72, 32]


def test_arrays_are_saved_exactly_and_read_back(tmp_path):
    rgb, grey = make_smooth_image(1), make_smooth_image(2)[..., 0]
    on_disk = write_labelled_image(tmp_path / "photos", "", "photo.jpg", make_smooth_image(3), None)
    dataset = synth.from_arrays(
        [rgb, grey, on_disk, Image.fromarray(make_smooth_image(4))],
        [[BOX, [1, 2, 30, 40]], [], np.array([BOX]), [BOX]],
        [["dog", "cat"], [], ["dog"], ["cat"]],
        splits=["train", "train", "val", "test"],
    )
    out = synth.convert(dataset, format="coco", out=tmp_path / "out").out
    assert (cv2.imread(str(out / "images/train/000000.png"))[..., ::-1] == rgb).all()
    assert (cv2.imread(str(out / "images/train/000001.png"))[..., 1] == grey).all()
    assert (cv2.imread(str(out / "images/test/000003.png"))[..., ::-1] == make_smooth_image(4)).all()
    assert (out / "images/val/photo.jpg").read_bytes() == on_disk.read_bytes()
    saved = load_dataset(out, {})
    assert saved.names == ("cat", "dog") and [
        saved.count_objects(split_id).tolist() for split_id in range(3)
    ] == [
        [1, 1],
        [0, 1],
        [1, 0],
    ]
    assert sorted(saved.objects.box.tolist()) == [[1, 2, 30, 40], BOX, BOX, BOX]


@pytest.mark.parametrize(
    ("box", "options"),
    [
        ([24, 16, 48, 16], {"box_format": "xywh"}),
        ([0.5, 0.375, 0.5, 0.25], {"box_format": "cxcywh", "normalised": True}),
        (None, {"polygons": [[[(0.25, 0.25), (0.75, 0.25), (0.5, 0.5)]]], "normalised": True}),
        ([0, 0, 5, 5], {"polygons": [[shapely.box(*BOX)]]}),
    ],
)
def test_every_box_format_gives_the_same_box(box, options):
    dataset = synth.from_arrays(
        [make_smooth_image(1)], box and [[box]], [[7]], names={3: "cat", 7: "dog"}, **options
    )
    assert (dataset.objects.box.tolist(), dataset.objects.cls.tolist()) == ([BOX], [1])
    assert dataset.task == ("segment" if "polygons" in options else "detect")


def test_commands_accept_an_in_memory_dataset(tmp_path):
    images = np.stack([make_smooth_image(seed) for seed in range(20)])
    boxes = np.tile([[BOX, [80, 40, 99, 60]]], (20, 1, 1))
    dataset = synth.from_arrays(images, boxes, [[0, int(seed < 8)] for seed in range(20)])
    assert get_finding_kinds(synth.validate(dataset).findings) == ["box-outside-image"] * 20
    assert [row.objects for row in synth.inspect(dataset).classes] == [{"unsplit": 32}, {"unsplit": 8}]
    assert all(row.after >= 30 for row in synth.balance(dataset, target=30, out=tmp_path / "a").classes)
    assert synth.reduce(dataset, keep=0.5, out=tmp_path / "b").images_after == 8
    assert dataset.objects.box.max() == 99


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"images": "photos"}, "images must be list"),
        ({"images": [np.zeros((9, 9, 3))]}, "uint8"),
        ({"images": [np.zeros((3, 20, 20), np.uint8)]}, "uint8"),
        ({"images": ["missing.jpg"]}, "missing.jpg"),
        ({"boxes": [[BOX], [BOX]]}, "2 entries for 1 images"),
        ({"boxes": [[BOX, BOX]]}, r"shape \(2, 4\)"),
        ({"boxes": [[[0.1, 0.1, 0.5, 0.5]]]}, "normalised=True"),
        ({"boxes": None}, "needs a polygon"),
        ({"classes": [[1.5]]}, "1.5"),
        ({"classes": [[-1]]}, "-1"),
        ({"names": ["a", "a"]}, "twice"),
        ({"polygons": [[[(1, 1), (5, 5)]]]}, "3 or more"),
        ({"splits": ["valid"]}, "Did you mean 'val'"),
    ],
)
def test_invalid_arguments_are_named_in_the_error(overrides, message):
    with pytest.raises(synth.SynthError, match=message):
        synth.from_arrays(
            **{"images": [make_smooth_image(1)], "boxes": [[BOX]], "classes": [[0]], **overrides}
        )
