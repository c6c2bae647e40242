"""Tests `SyntheticDataset`."""

import copy
import multiprocessing
import sys
from dataclasses import replace

import cv2
import numpy as np
import orjson
import pytest
import shapely

import synth
from synth.core.dataset import Objects
from synth.pytorch.samples import build_sample, rasterize_masks
from tests.synthesis.shapes import BACKGROUND_LEVEL

torch = pytest.importorskip("torch")


def get_boxes(samples):
    return [target["boxes"].tolist() for _, target in samples]


@pytest.mark.parametrize("method", ["auto", "paste", "duplicate"])
def test_epoch_zero_matches_the_output_of_balance(polygon_dataset, output_directory, method):
    # No noise, because JPEG compression alters it in the written files.
    recipe = {"rotation": {"range": [-20, 20]}, "horizontal_flip": {"p": 0.5}}
    keywords = {"target": {"rarest": 20}, "method": method, "recipe": recipe, "seed": 3}
    synth.balance(polygon_dataset, format="coco", out=output_directory, **keywords)
    coco = orjson.loads(next(output_directory.glob("annotations/*train.json")).read_bytes())
    name_by_id = {category["id"]: category["name"] for category in coco["categories"]}
    dataset = synth.SyntheticDataset(polygon_dataset, **keywords)
    assert len(dataset) == len(coco["images"]) > 10

    for (image, target), entry in zip(dataset, coco["images"], strict=True):
        annotations = [row for row in coco["annotations"] if row["image_id"] == entry["id"]]
        expected_boxes = np.array([row["bbox"] for row in annotations])
        expected_boxes[:, 2:] += expected_boxes[:, :2]
        np.testing.assert_allclose(target["boxes"], expected_boxes, atol=0.02)
        names = [dataset.names[label - 1] for label in target["labels"]]
        assert names == [name_by_id[row["category_id"]] for row in annotations]
        path = next(output_directory.rglob(entry["file_name"].split("/")[-1]))
        expected_rgb = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
        assert np.abs(255 * image.permute(1, 2, 0).numpy() - expected_rgb).mean() < 1.5


def test_masks_match_the_pixels_in_a_later_epoch(polygon_dataset):
    recipe = {"rotation": {"range": [-45, 45]}, "min_visibility": 0.01}
    dataset = synth.SyntheticDataset(polygon_dataset, target="max", recipe=recipe)
    dataset.set_epoch(2)
    for image, target in dataset:
        is_foreground = image[1] * 255 > (BACKGROUND_LEVEL + 245) / 2
        is_masked = target["masks"].any(0).bool()
        assert (is_foreground & is_masked).sum() / (is_foreground | is_masked).sum() > 0.9


def test_masks_contain_exactly_the_pixel_centres_in_each_shape():
    ring = shapely.Point(20.3, 18.6).buffer(15).difference(shapely.Point(22, 19).buffer(6))
    parts = shapely.MultiPolygon(
        [shapely.box(0, 0, 5.2, 7.7), shapely.Polygon([(30, 40), (50, 40), (50, 21.2)])]
    )
    shapes = np.array([ring, parts, shapely.box(3, 4, 10, 12)])
    objects = Objects.from_columns([0] * 3, [0] * 3, shapely.bounds(shapes), polygon=[ring, parts, None])
    y, x = np.mgrid[:40, :50] + 0.5
    np.testing.assert_array_equal(
        rasterize_masks(objects, 50, 40), shapely.intersects_xy(shapes[:, None, None], x, y)
    )


def test_sample_omits_crowds_and_has_torchvision_types():
    objects = Objects.from_columns([0], [0], [1, 1, 3, 3], keypoints=[[[2, 2, 2]]])
    bgr = np.full((4, 6, 3), (0, 0, 255), np.uint8)
    image, target = build_sample(bgr, objects, "pose", 0)
    assert (image.dtype, image.shape, image[:, 0, 0].tolist()) == (torch.float32, (3, 4, 6), [1, 0, 0])
    assert (target["boxes"].dtype, target["labels"].dtype) == (torch.float32, torch.int64)
    assert target["keypoints"].tolist() == [[[2, 2, 2]]]
    _, target = build_sample(bgr, replace(objects, crowd=np.array([True])), "segment", 0)
    assert (target["boxes"].shape, target["masks"].shape) == ((0, 4), (0, 4, 6))


def test_set_epoch_redraws_reproducibly_at_a_constant_length(box_dataset):
    dataset = synth.SyntheticDataset(box_dataset, target="max")
    dataset_copy = copy.deepcopy(dataset)
    boxes = []
    for epoch in (0, 1, 2, 1, 0):
        dataset.set_epoch(epoch)
        boxes.append(get_boxes(dataset))
    assert boxes[4] == boxes[0] != boxes[1] == boxes[3] != boxes[2]
    assert len(boxes[0]) == len(boxes[1]) == len(boxes[2])
    assert boxes[0][:10] == boxes[1][:10] == get_boxes(dataset.get_originals("train"))
    assert len(dataset.get_originals("val")) == 2
    dataset.set_epoch(1)
    assert get_boxes(dataset_copy) == boxes[0]


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods())
def test_set_epoch_reaches_a_persistent_worker(box_dataset, start_method):
    dataset = synth.SyntheticDataset(box_dataset, target={"rarest": 12})
    loader = torch.utils.data.DataLoader(
        dataset, None, num_workers=1, persistent_workers=True, multiprocessing_context=start_method
    )
    for epoch in (0, 1):
        dataset.set_epoch(epoch)
        for (image, target), (expected_image, expected_target) in zip(dataset, loader, strict=True):
            assert torch.equal(image, expected_image)
            assert torch.equal(target["boxes"], expected_target["boxes"])


def test_invalid_arguments_raise_usage_errors(box_dataset):
    with pytest.raises(synth.UsageError, match="Did you mean 'method'"):
        synth.SyntheticDataset(box_dataset, metod="tiles")
    with pytest.raises(synth.UsageError, match="epoch must be at least 0, not -1"):
        synth.SyntheticDataset(box_dataset).set_epoch(-1)


def test_missing_torch_names_the_extra(box_dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(synth.MissingExtraError, match="`train` extra"):
        synth.SyntheticDataset(box_dataset)
