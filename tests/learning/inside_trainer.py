"""Tests that import Ultralytics, which changes global state. test_training.py runs them apart."""

import io
import json
import os
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from ultralytics.utils import downloads
from ultralytics.utils.loss import FocalLoss

import synth
from synth import SynthError, UsageError
from synth.learning.jobs import build_step_schedule
from synth.learning.training import environment, loader
from synth.learning.training.models import load_model
from synth.learning.training.scoring import map_class_indices
from synth.learning.training.trainer import create_trainer, read_statistics
from tests.learning.shapes import write_shapes

OBJECTS = np.array([90, 9, 1])
# Any rotation needs Ultralytics' own transforms.
ROTATION = {"degrees": 1e-9}
BOTH_PIPELINES = pytest.mark.parametrize("overrides", [{}, ROTATION], ids=["fused", "ultralytics"])


@pytest.fixture(scope="module")
def build_trainer(tmp_path_factory):
    data = write_shapes(tmp_path_factory.mktemp("data"), {"train": OBJECTS, "val": (2, 2, 2)})
    environment.configure_ultralytics(1)

    def build(strategies, start=True, **changes):
        job = {
            **{"directory": str(tmp_path_factory.mktemp("job")), "model": "yolov8n.yaml", "device": "cpu"},
            **{
                "core_count": 1,
                "concurrent_jobs": 1,
                "data": str(data / "data.yaml"),
                "task": "detect",
                "imgsz": 64,
            },
            **{"train_images": str(data / "images/train"), "seed": 0, "batch": 16, "overrides": {}},
            **{"schedule": build_step_schedule(500, 1), "strategies": strategies, "class_weights": None},
        }
        trainer = create_trainer(job | changes)
        if start:
            trainer._setup_train()
        return trainer

    return build


def count_received_objects(trainer):
    """Count each class's objects in 400 images as the model receives them, after mosaic."""
    for batch in trainer.train_loader:
        trainer.preprocess_batch(batch)
    return trainer.seen_objects


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [({}, OBJECTS), ({"weighted-sampler": None}, np.ones(3)), ({"repeat-factor": None}, np.sqrt(OBJECTS))],
)
@BOTH_PIPELINES
def test_samplers_set_the_class_frequencies_that_the_model_receives(
    build_trainer, strategy, expected, overrides
):
    seen = count_received_objects(build_trainer(strategy, overrides=overrides))
    assert seen.sum() > 450  # more than one an image: these are mosaics
    assert seen / seen.sum() == pytest.approx(expected / expected.sum(), abs=0.07)


def test_batches_are_the_same_whether_or_not_images_fit_in_memory(build_trainer, monkeypatch):
    cached = build_trainer({"weighted-sampler": None})
    expected = next(iter(cached.train_loader))["img"]
    monkeypatch.setattr(loader, "_MAX_CACHE_FRACTION", 0)
    uncached = build_trainer({"weighted-sampler": None})
    assert torch.equal(next(iter(uncached.train_loader))["img"], expected)
    assert cached.train_loader.dataset.ims[0] is not None and uncached.train_loader.dataset.ims[0] is None


def test_mixup_adds_a_second_mosaic_to_its_fraction_of_images(build_trainer):
    ratio = (
        count_received_objects(build_trainer({"mixup": 0.5})).sum()
        / count_received_objects(build_trainer({})).sum()
    )
    assert ratio == pytest.approx(1.5, abs=0.15)


def compute_expected_loss(name, logits, targets):
    probability = 1 / (1 + np.exp(-logits))
    positive, negative = -targets * np.log(probability), -(1 - targets) * np.log(1 - probability)
    error_probability = targets * (1 - probability) + (1 - targets) * probability
    return {
        "class-weights": (positive + negative) * np.array([1, 10, 90]) * 3 / 101,
        "explicit": (positive + negative) * [1, 2, 5],
        "pos-weights": positive * [10 / 90, 91 / 9, 99] + negative,
        "focal": (positive + negative) * error_probability**1.5 * (0.25 * targets + 0.75 * (1 - targets)),
    }[name].sum()


@pytest.mark.parametrize("name", ["class-weights", "explicit", "pos-weights", "focal"])
def test_the_loss_that_is_trained_on_matches_a_numpy_reference(build_trainer, name):
    explicit = {"class_weights": [1, 2, 5]} if name == "explicit" else {}
    trainer = build_trainer(
        {"class-weights" if explicit else name: None}, overrides={"amp": False}, **explicit
    )
    inputs = []
    trainer.model.criterion.bce.register_forward_pre_hook(lambda _, pair: inputs.extend(pair))
    _, parts = trainer.model(trainer.preprocess_batch(next(iter(trainer.train_loader))))
    logits, targets = (tensor.detach().double().numpy() for tensor in inputs)
    assert targets.sum() > 0
    expected = compute_expected_loss(name, logits, targets)
    assert float(parts["cls_loss"]) == pytest.approx(0.5 * expected / max(targets.sum(), 1), rel=1e-4)
    if name == "focal":
        assert float(FocalLoss()(*inputs).detach()) * logits.shape[1] == pytest.approx(expected, rel=1e-3)


def test_both_criteria_of_a_model_without_nms_get_the_strategy(build_trainer):
    criterion = build_trainer({"focal": 2.0}, model="yolo26n.yaml").model.criterion
    assert criterion.one2many.bce.gamma == criterion.one2one.bce.gamma == 2


def test_arms_share_a_seeds_starting_weights_and_other_seeds_do_not(build_trainer):
    first, arm, other = (
        next(build_trainer(strategy, seed=seed).model.parameters())
        for strategy, seed in (({}, 0), ({"weighted-sampler": None}, 0), ({}, 1))
    )
    assert torch.equal(first, arm) and not torch.equal(first, other)


def test_a_halved_batch_is_an_error(build_trainer):
    trainer = build_trainer({})
    trainer.batch_size //= 2
    with pytest.raises(MemoryError, match="lower --batch"):
        trainer._build_train_pipeline()


def test_what_several_gpus_need(build_trainer):
    """Ultralytics pickles the trainer's class for each GPU, and each counts the objects that it receives."""
    trainer, file = build_trainer({"focal": None}, start=False), io.BytesIO()
    torch.save(type(trainer), file, pickle_module=cloudpickle)
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=False).job == trainer.job
    for rank, seen_objects in enumerate(([1, 2, 3], [10, 20, 30])):
        record = {"steps": 5, "seen_objects": seen_objects}
        Path(trainer.job["directory"], f"statistics-{rank}.json").write_text(json.dumps(record))
    assert read_statistics(trainer.job["directory"]) == {"steps": 5, "seen_objects": [11, 22, 33]}


def test_weights_that_cannot_be_fetched_are_an_error_and_leave_no_file(monkeypatch, tmp_path):
    def interrupt_download(path):
        Path(path).parent.mkdir()
        Path(path).write_text("half")
        raise ConnectionError("no network")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(downloads, "attempt_download_asset", interrupt_download)
    with pytest.raises(SynthError, match=r"yolov8n.pt can't be fetched \(no network\).*--model"):
        load_model("yolov8n.pt", "detect")
    assert not (tmp_path / "synth/weights/yolov8n.pt").exists()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("best.pt", "not a file"),
        ("nothing.yaml", "neither"),
        ("yolov8n-seg.yaml", "needs polygons"),
        ("yolov8n-cls.yaml", "not a YOLO model"),
        ("timm/nothing", "no pretrained model"),
    ],
)
def test_unusable_models_are_named(model, message):
    with pytest.raises(UsageError, match=message):
        load_model(model, "detect")


def test_unusable_settings_are_named(build_trainer):
    with pytest.raises(UsageError, match="lr00"):
        build_trainer({}, overrides={"lr00": 1})
    with pytest.raises(UsageError, match="device '63'"):
        build_trainer({}, device="63")


def test_classes_are_matched_by_name():
    assert map_class_indices(["dog", "bus", "cat"], ["cat", "dog"]) == [1, -1, 0]
    assert map_class_indices(["dog", "cat"], ["0", "1"]) == [0, 1]
    assert map_class_indices(["1", "0"], ["0", "1"]) == [1, 0]
    with pytest.raises(SynthError, match="share no name"):
        map_class_indices(["dog"], ["cat"])


@pytest.mark.parametrize(
    ("has_instructions", "overrides", "expected"),
    [
        (False, {}, torch.float32),
        (False, {"amp": "bf16"}, torch.bfloat16),
        (True, {}, torch.bfloat16),
        (True, {"amp": False}, torch.float32),
    ],
)
def test_precision_follows_the_processor_unless_it_is_set(
    build_trainer, monkeypatch, has_instructions, overrides, expected
):
    monkeypatch.setattr(environment, "has_bfloat16", lambda _: has_instructions)
    trainer, dtypes = build_trainer({}, overrides=overrides, batch=2), []
    trainer.model.model[0].register_forward_hook(lambda _layer, _inputs, output: dtypes.append(output.dtype))
    loss, _ = trainer.model(trainer.preprocess_batch(next(iter(trainer.train_loader))))
    assert not torch.is_autocast_enabled("cpu")
    assert dtypes == [expected] and loss.isfinite().all()
    torch.save(trainer.ema.ema, io.BytesIO())


@pytest.mark.parametrize(("has_cuda", "has_mps", "expected"), [(0, 1, "mps"), (1, 1, ""), (0, 0, "")])
def test_mps_is_the_default_device_where_there_is_no_cuda(monkeypatch, has_cuda, has_mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)
    assert environment.resolve_device_name(None) == expected
    assert environment.resolve_device_name("cpu") == "cpu"


def load_all_batches(build_trainer, overrides, worker_count):
    trainer = build_trainer({}, overrides=overrides, batch=4, schedule=build_step_schedule(40, 1))
    trainer.args.workers = worker_count  # Ultralytics sets it to 0 on a CPU
    train_loader = trainer.get_dataloader(trainer.data["train"], 4, -1, "train")
    return [batch for _ in range(trainer.epochs) for batch in train_loader]


@BOTH_PIPELINES
def test_batches_are_the_same_at_any_worker_count_and_end_without_mosaic(build_trainer, overrides):
    serial, parallel = (load_all_batches(build_trainer, overrides, worker_count) for worker_count in (0, 2))
    assert len(serial) == 40
    for expected, batch in zip(serial, parallel, strict=True):
        assert all(torch.equal(batch[key], expected[key]) for key in ("img", "cls", "bboxes"))
    label_counts = [len(batch["cls"]) for batch in serial]
    assert max(label_counts[36:]) <= 4 < min(max(label_counts[start : start + 4]) for start in (0, 32))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_worker_processes_are_forked_and_so_share_the_image_cache(build_trainer, monkeypatch):
    # Any other start method would pickle the dataset.
    monkeypatch.setattr(loader.SlotDataset, "__reduce_ex__", None)
    assert len(load_all_batches(build_trainer, ROTATION, 1)) == 40


@pytest.mark.parametrize("mosaic", [0.0, 1.0])
def test_fused_augmentation_has_the_distribution_of_ultralytics(build_trainer, mosaic):
    def measure_batches(overrides):
        trainer = build_trainer({}, overrides={"mosaic": mosaic, **overrides})
        batches = [batch for _ in range(4) for batch in trainer.train_loader]
        boxes, images = (torch.cat([batch[key] for batch in batches]).float() for key in ("bboxes", "img"))
        return np.r_[
            len(boxes), boxes.mean(0), boxes.std(0), images.mean((0, 2, 3)), images.mean((1, 2, 3)).std()
        ]

    assert measure_batches({}) == pytest.approx(measure_batches(ROTATION), rel=0.07)


def test_the_manifest_tells_the_sampler_which_images_are_generated(build_trainer, tmp_path):
    data = write_shapes(tmp_path / "data", {"train": (30, 5, 5), "val": (2, 2, 2)})
    out = synth.balance(data, target={"blue": 400}, method="duplicate", out=tmp_path / "out").out
    trainer = build_trainer({}, train_images=str(out / "images/train"), overrides={"mosaic": 0})
    seen = count_received_objects(trainer)
    # Half of the draws are copies of blue, and an eighth of the other half are its originals.
    assert seen[2] / seen.sum() == pytest.approx(0.5 + 0.5 / 8, abs=0.07)
