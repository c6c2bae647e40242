"""Measure the time and peak memory of each reduction method, on generated features or on a dataset.

python -m benchmarks.reduction                    10,961 × 768 in five categories, keeping 25%
python -m benchmarks.reduction --rows 109610      ten times the rows (several minutes)
python -m benchmarks.reduction --dataset DIRECTORY   `synth reduce` on a dataset, then `synth validate`
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import synth
from synth import reduction

COLUMN_COUNT = 768
CATEGORY_FRACTIONS = (0.45, 0.25, 0.15, 0.1, 0.05)


def generate_embeddings(rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (rows, 768) non-negative clustered features with a decaying spectrum, and their labels."""
    rng = np.random.default_rng(0)
    labels = rng.choice(len(CATEGORY_FRACTIONS), rows, p=CATEGORY_FRACTIONS)
    scenes = rng.normal(size=(rows // 50 + 1, 64))
    latent = scenes[rng.integers(len(scenes), size=rows)] + 0.5 * rng.normal(size=(rows, 64))
    latent += 0.5 * rng.normal(size=(len(CATEGORY_FRACTIONS), 64))[labels]
    mixing = rng.normal(size=(64, COLUMN_COUNT)) / np.arange(1, 65)[:, None] ** 0.5 / 4
    features = latent.astype(np.float32) @ mixing.astype(np.float32)
    features += 0.05 * rng.standard_normal(features.shape, np.float32)
    return np.maximum(features, 0, out=features), labels


def measure_on_embeddings(method: str, rows: int) -> str:
    """Run `method` on generated embeddings, and return a Markdown row of its time, ε and memory."""
    features, labels = generate_embeddings(rows)
    start_time, cpu_start = time.perf_counter(), time.process_time()
    selection = reduction.select(features, labels, 0.25, method=method, proportional=True)
    end_time, cpu = time.perf_counter(), time.process_time() - cpu_start
    epsilon = reduction.epsilon(features, labels, selection.rows)
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9
    return (
        f"| {method} | {end_time - start_time:.2f} | {cpu:.2f} | {epsilon:.2f} "
        f"| {time.perf_counter() - end_time:.2f} | {peak_gigabytes:.2f} | {' '.join(selection.notes)} |"
    )


def measure_on_dataset(method: str, dataset: Path) -> str:
    """Run `synth.reduce` with `method` on `dataset`, and return a Markdown row of its results."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        result = synth.reduce(dataset, keep=0.25, method=method, out=Path(temporary_directory, "reduced"))
        valid = not synth.validate(result.out).failed
    present_class_count = sum(row.after > 0 for row in result.classes)
    return (
        f"| {method} | {result.epsilon:.3f} | {result.mean_distance:.3f} | {result.seconds.selection:.3f} "
        f"| {result.seconds.total:.2f} | {present_class_count}/{len(result.classes)} "
        f"| {'yes' if valid else 'NO'} |"
    )


def main() -> None:
    """Print a Markdown table with one row per method."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=10_961)
    parser.add_argument("--dataset", type=Path)
    parser.add_argument("--methods", nargs="+", choices=reduction.METHODS, default=reduction.METHODS)
    options = parser.parse_args()
    if options.dataset:
        print("| method | ε | mean distance | selection s | total s | classes | valid |")
    else:
        print("| method | s, with imports | CPU s | ε | s for ε | peak GB | notes |")
    print("|---" * 7 + "|")
    measure, argument = (
        (measure_on_dataset, options.dataset) if options.dataset else (measure_on_embeddings, options.rows)
    )
    for method in options.methods:
        # A fresh process, so that no method inherits another's imports or peak memory.
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            print(executor.submit(measure, method, argument).result(), flush=True)


if __name__ == "__main__":
    main()
