"""Print the study's table: python -m benchmarks.study.tables RESULTS.jsonl STEPS CONTROL [DATASET ...]"""

import json
import sys
from pathlib import Path

import numpy as np

from synth.learning.evaluation.intervals import estimate_paired_difference

GROUPS = ("scarce", "other")


def read_records(path, steps):
    """Return the records of the runs of `steps` steps, by arm, dataset and seed."""
    records = map(json.loads, Path(path).read_text().splitlines())
    return {(row["arm"], row["dataset"], row["seed"]): row for row in records if row["steps"] == steps}


def format_difference(differences):
    """Format the mean of (seeds, 1 + blocks) paired differences, with its interval over seeds and images."""
    jackknife = differences[:, 1:].mean(0)
    difference = estimate_paired_difference(differences[:, 0], jackknife, len(jackknife))
    interval = "" if difference.low is None else f" [{difference.low:+.1f}, {difference.high:+.1f}]"
    return f"{difference.mean:+.1f}{interval}".replace("-", "−")


def print_table(records, control, datasets):
    """Print each arm's AP50-95 and its difference from `control`, with equal weight for each dataset."""
    print(f"| Arm | Seeds | Scarce | Other | Scarce − {control} | Other − {control} |")
    print("|---|--:|--:|--:|---|---|")
    for arm in dict.fromkeys(arm for arm, _, _ in records):
        seeds = [
            seed
            for seed in sorted({seed for _, _, seed in records})
            if all((name, dataset, seed) in records for name in (arm, control) for dataset in datasets)
        ]
        if not seeds:
            continue
        scores, control_scores = (
            np.mean(
                [
                    [[records[name, dataset, seed][group] for seed in seeds] for group in GROUPS]
                    for dataset in datasets
                ],
                0,
            )
            for name in (arm, control)
        )
        means = [f"{group[:, 0].mean():.1f}" for group in scores]
        differences = ["", ""] if arm == control else map(format_difference, scores - control_scores)
        print("|", " | ".join([arm, str(len(seeds)), *means, *differences]), "|")


if __name__ == "__main__":
    path, steps, control, *names = sys.argv[1:]
    all_records = read_records(path, int(steps))
    print_table(all_records, control, names or sorted({dataset for _, dataset, _ in all_records}))
