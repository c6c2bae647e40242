"""Backward compatibility: each archive holds a small output directory and a study written by one release."""

import json
import shutil
from pathlib import Path

import pytest

import synth
from tests.experiments.test_experiments import trainer  # noqa: F401

STUDY_SETTINGS = {"target": {"green": 4, "blue": 4}, "steps": 10, "out": "study"}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda archive: archive.stem)
def release(request, tmp_path, monkeypatch):
    """Unpack each archive into the working directory, and return its version."""
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return request.param.stem


def test_stored_output_is_validated_rebalanced_and_overwritten(release):
    assert synth.validate("balanced").findings == []
    result = synth.balance("balanced", target={"green": 5}, recipe="balanced/recipe.yaml", out="rebalanced")
    assert [(row.before, row.after) for row in result.classes] == [(6, 6), (2, 5), (2, 2)]
    assert (
        synth.balance("rebalanced", target={"blue": 7}, out="balanced", overwrite=True).classes[2].after == 7
    )


def test_stored_study_is_reused_and_extended(release, trainer):  # noqa: F811
    stored = json.loads(Path("study/results.json").read_text())
    result = synth.compare("balanced", seeds=2, **STUDY_SETTINGS)
    assert not trainer.jobs
    assert all(result.to_dict()[key] == stored[key] for key in ("arms", "comparisons", "verdict"))
    assert any(f"reused from synth {release}" in note for note in result.notes)
    extended = synth.compare("balanced", seeds=3, **STUDY_SETTINGS)
    assert [run.resumed for run in extended.runs] == [True] * 6 + [False] * 3


def test_a_new_arm_is_never_paired_with_runs_of_another_release(release, trainer):  # noqa: F811
    result = synth.compare("balanced", seeds=1, arms="baseline,focal", **STUDY_SETTINGS)
    assert [run.resumed for run in result.runs] == [False, False]
