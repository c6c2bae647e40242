"""The study behind synth's defaults: arms at equal steps, on datasets in which some classes are made scarce.

python -m benchmarks.study DATASETS RESULTS.jsonl --arms NAME ... [--seeds 0 1 2] [--steps 800] [--jobs 12]

Each finished run is one line of RESULTS.jsonl, and the same command resumes a stopped study.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import synth
from benchmarks.study.arms import ARMS
from benchmarks.study.tables import read_records
from benchmarks.study.thinning import MIN_ORIGINAL_OBJECTS, thin_dataset
from synth.core.dataset import TRAIN, VAL
from synth.core.workers import resolve_worker_count
from synth.datasets.loading import load_dataset
from synth.learning import setup
from synth.learning.evaluation.metrics import SplitEvaluation
from synth.learning.jobs import TrainJob, build_step_schedule
from synth.learning.launch import run_job
from synth.output.writer import assign_output_paths

BATCH_SIZE = 16
JACKKNIFE_BLOCK_COUNT = 20


def write_arm_dataset(arm, dataset, scarce_names, seed, out, options):
    """Balance `dataset` into `out`, with this checkout or with an earlier release."""
    keywords = {
        "rare": scarce_names,
        "seed": seed,
        "workers": 1,
        "format": "yolo",
        **arm.balance,
    }
    if not arm.uses_old_release:
        synth.balance(dataset, out=out, **keywords)
        return
    synth.convert(dataset, format="yolo", out=f"{out}-source")
    script = f"import synth; synth.balance({f'{out}-source'!r}, out={str(out)!r}, **{keywords!r})"
    checkout = options.old_release.resolve()
    python_path = os.pathsep.join([str(checkout), *sys.path])
    subprocess.run(
        [sys.executable, "-c", script], cwd=checkout, env=os.environ | {"PYTHONPATH": python_path}, check=True
    )


def execute_run(dataset_name, full_dataset, seed, arm_name, options):
    """Train one arm, and return its record."""
    arm = ARMS[arm_name]
    dataset, scarce, image_rows = thin_dataset(full_dataset, seed)
    scarce_names = [dataset.names[class_id] for class_id in scarce]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        data = train_data = setup.stage_dataset(dataset, directory / "original", lambda *_: None)
        if arm.balance is not None:
            write_arm_dataset(arm, dataset, scarce_names, seed, directory / "balanced", options)
            train_data = directory / "balanced/data.yaml"
        job = TrainJob(
            kind="train",
            directory=str(directory / "job"),
            model=options.model,
            device=None,
            core_count=-(-resolve_worker_count() // options.jobs),
            concurrent_jobs=options.jobs,
            data=str(data),
            task="detect",
            splits=["val"],
            imgsz=options.imgsz,
            overrides=setup.parse_overrides(options.set),
            train_images=setup.get_train_directory(train_data),
            seed=seed,
            batch=BATCH_SIZE,
            schedule=build_step_schedule(options.steps, checkpoints=1),
            strategies=arm.strategies,
            class_weights=None,
        )
        outcome = run_job(job)
        matches = SplitEvaluation.from_npz(directory / "job/val.npz").matches
    # An image is in the same jackknife block whichever seed scores it.
    is_scored = dataset.images.split == VAL
    order = np.argsort(assign_output_paths(dataset).images.path[is_scored])
    block_ids = image_rows[is_scored][order] % JACKKNIFE_BLOCK_COUNT
    ap = 100 * matches.compute_average_precision().mean(1)
    jackknife = 100 * matches.compute_jackknife_ap(block_ids)
    ap = np.vstack([ap, np.where(np.isnan(jackknife), ap, jackknife)])
    is_scarce = np.isin(np.arange(len(dataset.names)), scarce)
    # Classes that are rare without thinning belong to neither group.
    is_other = ~is_scarce & (full_dataset.count_objects(TRAIN) >= MIN_ORIGINAL_OBJECTS)
    return {
        "dataset": dataset_name,
        "seed": seed,
        "arm": arm_name,
        "scarce_classes": scarce_names,
        "scored_images": len(order),
        "scored_scarce_objects": int(matches.truth[:, scarce].sum()),
        **{key: outcome[key] for key in ("steps", "train_images", "train_seconds", "device")},
        # The mean AP50-95 on all scored images, and then with each block left out.
        "scarce": np.nanmean(ap[:, is_scarce], 1).round(2).tolist(),
        "other": np.nanmean(ap[:, is_other], 1).round(2).tolist(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("datasets", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("--names", nargs="+", default=["aquarium", "ingredients", "chess"])
    parser.add_argument("--arms", nargs="+", choices=ARMS, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--model", default="timm/resnet18.a1_in1k")
    parser.add_argument("--imgsz", type=int, default=320)
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--set", action="append", default=[], help="an Ultralytics argument, as KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--old-release", type=Path, help="a checkout of 0.7.0, for the arm of that name")
    options = parser.parse_args()
    datasets = {name: load_dataset(options.datasets / name, {}) for name in options.names}
    finished = read_records(options.results, options.steps) if options.results.exists() else {}
    with ProcessPoolExecutor(options.jobs, get_context("fork")) as pool, options.results.open("a") as results:
        futures = [
            pool.submit(execute_run, name, datasets[name], seed, arm, options)
            for seed, name, arm in product(options.seeds, options.names, options.arms)
            if (arm, name, seed) not in finished
        ]
        for future in as_completed(futures):
            if error := future.exception():
                traceback.print_exception(error)
            else:
                print(json.dumps(future.result(), separators=(",", ":")), file=results, flush=True)


if __name__ == "__main__":
    main()
