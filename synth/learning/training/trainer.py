"""Ultralytics' trainer, held to an exact number of steps."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics.models import yolo
from ultralytics.utils import RANK
from ultralytics.utils.torch_utils import strip_optimizer, unwrap_model

from synth.formats.manifest import iter_manifest_entries
from synth.learning.jobs import PROGRESS_FILE, TrainJob, count_epochs
from synth.learning.sampling import build_sampler
from synth.learning.strategies import DEFAULT_MIXUP_PROBABILITY, compute_image_weights
from synth.learning.training import environment
from synth.learning.training.energy import track_energy
from synth.learning.training.loader import SlotDataset, StepLoader
from synth.learning.training.losses import build_criterion
from synth.learning.training.models import load_model
from synth.learning.training.scoring import score_model
from synth.learning.training.validation import build_validation_loader, create_validator_type, lock_images

_TRAINERS = {
    "detect": yolo.detect.DetectionTrainer,
    "segment": yolo.segment.SegmentationTrainer,
    "obb": yolo.obb.OBBTrainer,
    "pose": yolo.pose.PoseTrainer,
}
_STATISTICS_FILE = "statistics-{rank}.json"
_MAX_LOADER_WORKERS = 8
_UntypedBase: Any = object


class _FixedStepTrainerMixin(_UntypedBase):
    """Mixed into one of Ultralytics' trainers. The job is on the class, which reaches every GPU's process."""

    job: TrainJob

    def get_dataset(self) -> dict[str, Any]:
        """Return the dataset description, with the job's train images."""
        return {**super().get_dataset(), "train": self.job["train_images"]}

    def get_dataloader(self, dataset_path: str, batch_size: int, rank: int, mode: str) -> Any:
        """Return the train loader, which follows the job's schedule and sampler, or the val loader."""
        job = self.job
        if self.batch_size != job["batch"]:
            # Ultralytics would continue with half the batch, and the run would no longer be comparable.
            raise MemoryError(f"a batch of {job['batch']} doesn't fit in memory; lower --batch or --jobs")
        if mode != "train":
            return build_validation_loader(
                self, dataset_path, batch_size, rank, job["schedule"]["checkpoints"]
            )
        with lock_images(dataset_path):
            dataset = SlotDataset(
                img_path=dataset_path,
                data=self.data,
                task=self.args.task,
                imgsz=self.args.imgsz,
                hyp=self.args,
                batch_size=batch_size,
                stride=self.stride,
            )
        dataset.fill_cache(job["concurrent_jobs"] * max(self.world_size, 1))
        self.object_counts = dataset.count_objects()
        weights = compute_image_weights(job["strategies"], self.object_counts)
        entries = iter_manifest_entries(Path(dataset_path).parents[1])
        generated_names = {Path(entry["file"]).name for entry in entries if entry["kind"] != "original"}
        is_generated = np.array([Path(path).name in generated_names for path in dataset.im_files])
        sampler = build_sampler(weights, is_generated, job["schedule"]["steps"], job["batch"], job["seed"])
        return StepLoader(dataset, sampler, self.args, job["schedule"])

    def _close_dataloader_mosaic(self) -> None:
        """Do nothing: the loader ends mosaic at the right step, however far ahead its workers are."""

    def get_validator(self) -> Any:
        """Return the task's validator, with matching on the CPU."""
        validator = super().get_validator()
        validator.__class__ = create_validator_type(self.args.task, self.job)
        return validator

    def setup_model(self) -> None:
        """Build the job's model from its pretrained weights."""
        source = load_model(self.job["model"], self.job["task"])
        weights = None if self.args.pretrained is False else source.weights
        self.model = self.get_model(cfg=source.architecture, weights=weights, verbose=False)
        if source.backbone is not None and self.args.pretrained is not False:
            self.model.model[0].net = source.backbone.net
        if self.device.type == "cpu" and self.args.channels_last is None:
            self.model.to(memory_format=torch.channels_last)  # faster; Ultralytics does it only on a GPU

    def build_optimizer(self, model: Any, name: str, lr: float, **arguments: Any) -> Any:
        """Return the optimizer, with Ultralytics' short-run learning rate whatever the dataset's size."""
        if name == "AdamW" and "lr0" not in self.job["overrides"]:
            lr = self.args.lr0 = round(0.01 / (4 + self.data["nc"]), 6)
        return super().build_optimizer(model=model, name=name, lr=lr, **arguments)

    def _setup_train(self) -> None:
        """Set up Ultralytics' training, then install the loss, the counters and the CPU's precision."""
        use_bfloat16 = self.args.amp == "bf16"
        if use_bfloat16 and self.device.type == "cpu":
            self.args.amp = False  # Ultralytics offers it on a GPU only
        super()._setup_train()
        self.precision = "bfloat16" if use_bfloat16 else "float16" if self.amp else "float32"
        self.batch_count = self.step_count = self.best_step = 0
        self.seen_objects = np.zeros(self.data["nc"], int)
        self.optimizer.register_step_post_hook(self._count_step)
        # Set after the averaged copy was made, so checkpoints hold none of synth's classes.
        model, job = unwrap_model(self.model), self.job
        model.criterion = build_criterion(
            model, job["strategies"], self.object_counts.sum(0), job["class_weights"]
        )
        if use_bfloat16 and self.device.type == "cpu":
            model.loss = torch.autocast("cpu", torch.bfloat16)(model.loss)
        self.add_callback("on_train_batch_end", type(self)._finish_batch)
        if self.device.type == "cuda":
            torch.set_num_threads(1)  # the other cores load images
        self.start_time = time.perf_counter()

    def _count_step(self, *_: Any) -> None:
        """Count one optimizer step."""
        self.step_count += 1

    def preprocess_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Count the batch's objects, and prepare it for the model."""
        self.seen_objects += np.bincount(batch["cls"].long().ravel().numpy(), minlength=self.data["nc"])
        return super().preprocess_batch(batch)

    def _finish_batch(self) -> None:
        """Stop at the step budget, decide whether this epoch ends in a checkpoint, and report progress."""
        self.batch_count += 1
        schedule = self.job["schedule"]
        self.stop |= self.batch_count >= schedule["steps"]
        before, after = ((self.epoch + offset) * schedule["checkpoints"] // self.epochs for offset in (0, 1))
        self.args.val = self.args.save = self.stop or before != after
        if RANK <= 0:
            with Path(self.job["directory"], PROGRESS_FILE).open("ab") as file:
                file.write(b".")

    def validate(self) -> tuple[Any, Any]:
        """Return the val metrics and fitness, unless there is only one checkpoint to choose from."""
        if self.job["schedule"]["checkpoints"] == 1:
            metrics, fitness = self.metrics, 0.0
            self.best_fitness = fitness
        else:
            metrics, fitness = super().validate()
        if fitness == self.best_fitness:
            self.best_step = self.step_count
        return metrics, fitness

    def read_results_csv(self) -> dict[str, Any]:
        """Leave the training curves out of checkpoints, which avoids importing polars."""
        return {}

    def final_eval(self) -> None:
        """Write this process's statistics. Scoring comes later, in the process that started the training."""
        if not self.loss.isfinite():
            raise FloatingPointError("training diverged: the loss is not finite. Try --set lr0=LOWER")
        statistics = {
            "steps": self.step_count,
            "best_step": self.best_step,
            "train_seconds": round(time.perf_counter() - self.start_time, 2),
            "train_images": len(self.object_counts),
            "train_objects": self.object_counts.sum(0).tolist(),
            "seen_objects": self.seen_objects.tolist(),
            "precision": self.precision,
        }
        path = Path(self.job["directory"], _STATISTICS_FILE.format(rank=max(RANK, 0)))
        path.write_text(json.dumps(statistics))
        if RANK <= 0:
            for checkpoint in (self.best, self.last):
                strip_optimizer(checkpoint)


def _build_arguments(job: TrainJob, task: str, device: Any) -> dict[str, Any]:
    """Return Ultralytics' arguments: synth's defaults, then the user's overrides, then the job's settings."""
    schedule, strategies = job["schedule"], job["strategies"]
    return {
        "optimizer": "AdamW",
        "momentum": 0.9,
        "warmup_bias_lr": 0.0,
        "warmup_epochs": schedule["warmup_epochs"],
        "close_mosaic": schedule["no_mosaic_epochs"],
        "nbs": job["batch"],
        "patience": 0,
        # bfloat16 needs no loss scaling, which skips steps, and no check, which downloads a model.
        "amp": "bf16" if environment.has_bfloat16(device) else False,
        "augmentations": [],  # else Albumentations adds its own wherever it happens to be installed
        "deterministic": device.type == "cpu",
        "workers": min(max(job["core_count"] - 1, 1), _MAX_LOADER_WORKERS),
        "plots": False,
        **job["overrides"],
        **({"mixup": strategies["mixup"] or DEFAULT_MIXUP_PROBABILITY} if "mixup" in strategies else {}),
        **{key: job[key] for key in ("model", "data", "imgsz", "batch", "seed")},
        "device": environment.resolve_device_name(job["device"]),
        "task": task,
        "epochs": count_epochs(schedule),
        "project": job["directory"],
        "name": "training",
        "exist_ok": True,
    }


def create_trainer(job: TrainJob) -> Any:
    """Return Ultralytics' trainer for the job's model, with synth's overrides mixed in."""
    task = load_model(job["model"], job["task"]).task
    trainer_type = type("Trainer", (_FixedStepTrainerMixin, _TRAINERS[task]), {"job": job})
    arguments = _build_arguments(job, task, environment.select_device(job["device"]))
    return trainer_type(overrides=environment.validate_arguments(arguments))


def read_statistics(directory: str) -> dict[str, Any]:
    """Return the first training process's statistics, with `seen_objects` summed over all processes."""
    paths = sorted(Path(directory).glob(_STATISTICS_FILE.format(rank="*")))
    records = [json.loads(path.read_text()) for path in paths]
    return {**records[0], "seen_objects": np.sum([record["seen_objects"] for record in records], 0).tolist()}


def execute_job(job: TrainJob) -> dict[str, Any]:
    """Train the job's model, score its best checkpoint, and return the outcome."""
    trainer = create_trainer(job)
    with track_energy(job["concurrent_jobs"], trainer.device.type == "cuda") as energy:
        trainer.train()
    weights = str(trainer.best)
    scores = score_model(job, weights)
    return {**read_statistics(job["directory"]), **scores, "energy": energy or None, "weights": weights}
