"""Builds the table of an experiment's results.csv."""

from collections.abc import Iterator
from typing import Any

from synth.results.base import Table
from synth.results.compare import (
    ArmSummary,
    CompareResult,
    Difference,
)


def build_results_table(result: CompareResult) -> Table:
    """Return the table for results.csv, with one row per arm, control, and class or class group."""
    columns = (
        "model", "arm", "equal_epochs", "seeds", "steps", "train_seconds", "kwh", "co2_kg", "energy_source",
        "split", "scope", "class", "ap50_95", "sd",
        "control", "difference", "low", "high", "detectable", "verdict",
    )  # fmt: skip
    return Table("", columns, [row for arm in result.arms for row in _iterate_arm_rows(result, arm)])


def _iterate_arm_rows(result: CompareResult, arm: ArmSummary) -> Iterator[list[Any]]:
    """Yield one arm's rows of results.csv: one per control and class or class group."""
    energy = vars(arm.energy).values() if arm.energy else [None] * 3
    arm_columns = [
        result.models[arm.model],
        arm.arm,
        str(arm.equal_epochs).lower(),
        len(arm.seeds),
        arm.steps,
    ]
    scopes = [*((group, "") for group in arm.groups), *(("class", row.name) for row in result.classes)]
    controls = {
        row.control: [*row.groups.values(), *row.classes]
        for row in result.comparisons
        if (row.arm, row.model) == (arm.arm, arm.model)
    }
    for control, differences in (controls or {"": [Difference(None, verdict="")] * len(scopes)}).items():
        for scope, statistics, difference in zip(
            scopes, [*arm.groups.values(), *arm.classes], differences, strict=True
        ):
            scores = [statistics.mean, statistics.sd, control, *vars(difference).values()]
            yield [*arm_columns, arm.train_seconds, *energy, result.split, *scope, *scores]
