"""Tests complete experiments, with a simulated trainer instead of the training subprocess."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from click.testing import CliRunner

import synth
from synth.cli.main import main
from synth.learning.evaluation.metrics import SplitEvaluation
from synth.learning.launch import LOG_FILE, RunFailedError
from tests.learning.shapes import hash_files, simulate_evaluation, write_shapes

SPLITS = {"train": (100, 10, 10), "val": (8, 8, 8), "test": (30, 30, 30)}


def read_label_counts(image_directory):
    """Return the object counts of a YOLO split, with shape (images, 3 classes)."""
    files = sorted(Path(image_directory.replace("/images/", "/labels/")).iterdir())
    rows = [[int(line.split()[0]) for line in path.read_text().splitlines()] for path in files]
    return np.array([np.bincount(row, minlength=3) for row in rows])


class SimulatedTrainer:
    """Replaces `run_job`. Recall grows with a class's object count, with a higher cap for synthetic data."""

    def __init__(self):
        self.jobs = []
        self.precision = "float32"
        self.on_job_start = lambda job: None

    def __call__(self, job, check_aborted):
        self.jobs.append(json.loads(json.dumps(job)))
        job_directory = Path(job["directory"])
        job_directory.mkdir(exist_ok=True)
        for name in (LOG_FILE, "best.pt"):
            (job_directory / name).write_text("")
        self.on_job_start(job)
        counts = read_label_counts(job["train_images"])
        recall = np.minimum(counts.sum(0) / 40, 0.9 if "synthetic" in job_directory.name else 0.4)
        for split in job["splits"]:
            truth = read_label_counts(str(Path(job["data"]).parent / "images" / split))
            simulate_evaluation(truth, recall, np.random.default_rng(job["seed"])).save_npz(
                job_directory / f"{split}.npz"
            )
        return {
            **dict.fromkeys(("steps", "best_step"), job["schedule"]["steps"]),
            **dict.fromkeys(("train_objects", "seen_objects"), counts.sum(0).tolist()),
            **{"train_seconds": 2.0, "train_images": len(counts), "device": "cpu", "versions": {}},
            "energy": {"kwh": 0.002, "co2_kg": 0.001, "source": "estimated"},
            "precision": self.precision,
            "weights": str(job_directory / "best.pt"),
        }


@pytest.fixture
def trainer(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("synth.commands.compare.require_trainer", lambda *_: None)
    monkeypatch.setattr("synth.commands.compare.run_job", trainer := SimulatedTrainer())
    return trainer


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), SPLITS)


def test_default_experiment_trains_three_arms_with_equal_settings(data, trainer):
    before = hash_files(data)
    result = synth.compare(data, target=40, steps=100, jobs=2)
    assert hash_files(data) == before
    assert {arm.arm: arm.train_objects for arm in result.arms} == {
        "baseline": [100, 10, 10], "duplicate": [100, 40, 40], "synthetic": [100, 40, 40],
    }  # fmt: skip
    varying_keys = ("directory", "train_images", "seed")
    assert len({json.dumps({**job, **dict.fromkeys(varying_keys)}) for job in trainer.jobs}) == 1
    assert sorted(job["seed"] for job in trainer.jobs) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    assert [entry.rare for entry in result.classes] == [False, True, True]
    assert [(entry.arm, entry.control) for entry in result.comparisons] == [
        ("duplicate", "baseline"), ("synthetic", "baseline"), ("synthetic", "duplicate"),
    ]  # fmt: skip
    assert result.verdict.startswith("synthetic against duplicate on the rare classes: synthetic is better")
    _, duplicate, synthetic = (arm.groups["rare"].mean for arm in result.arms)
    assert result.headline.difference.mean == pytest.approx(synthetic - duplicate, abs=1e-3)
    scores = [run.means["rare"].ap50_95 for run in result.runs if run.arm == "synthetic"]
    assert synthetic == pytest.approx(np.mean(scores), abs=1e-3)
    assert json.loads((result.out / "results.json").read_text()) == result.to_dict()
    rows = list(csv.DictReader((result.out / "results.csv").open()))
    (row,) = [row for row in rows if (row["control"], row["scope"]) == ("duplicate", "rare")]
    assert (float(row["low"]), row["energy_source"]) == (result.headline.difference.low, "estimated")


def test_equal_arms_show_no_clear_difference(data, trainer):
    assert "no clear difference" in synth.compare(data, arms="baseline,focal").verdict


def test_experiment_resumes_from_run_records_only(data, trainer, tmp_path):
    first = synth.compare(data, arms="baseline,duplicate", seeds=2, out="first")
    shutil.copytree("first/runs", "second/runs")
    moved = shutil.copytree(data, tmp_path / "moved")
    trainer.jobs.clear()
    resumed = synth.compare(moved, arms="baseline,duplicate", seeds=2, out="second", jobs=3)
    assert not trainer.jobs
    assert (resumed.arms, resumed.comparisons) == (first.arms, first.comparisons)
    on_val = synth.compare(moved, arms="baseline,duplicate", seeds=2, out="second", score_on="val")
    assert (trainer.jobs, on_val.split, on_val.images) == ([], "val", 24)

    Path("second", first.runs[0].file).with_suffix(".npz").write_bytes(b"PK\x03\x04cut short")
    extended = synth.compare(moved, arms="baseline,duplicate", seeds=3, out="second")
    assert [run.resumed for run in extended.runs] == [False, True, True, True, False, False]


def test_changed_settings_or_data_never_reuse_a_run(data, trainer, tmp_path):
    data = shutil.copytree(data, tmp_path / "data")
    settings = {"arms": "duplicate", "seeds": 1}
    for change in ({}, {"steps": 9}, {"target": 20}, {"set": ["lr0=0.1"]}, {"model": "yolov8s.pt"}):
        assert not synth.compare(data, **settings, **change).runs[0].resumed
    assert synth.compare(data, **settings).runs[0].resumed
    (data / "labels/test/test000.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    assert not synth.compare(data, **settings).runs[0].resumed


def test_failed_run_is_isolated_and_retried_on_resume(data, trainer):
    def raise_out_of_memory(job):
        if "focal-1" in job["directory"]:
            raise RunFailedError("out of memory")

    trainer.on_job_start = raise_out_of_memory
    command = ["compare", str(data), "--arms", "baseline,focal", "--json"]
    outcome = CliRunner().invoke(main, command)
    result = json.loads(outcome.stdout)
    assert (outcome.exit_code, len(result["runs"]), result["comparisons"][0]["seeds"]) == (1, 5, [0, 2])
    assert "out of memory" in result["failures"][0]["error"]
    trainer.on_job_start = lambda job: None
    assert (CliRunner().invoke(main, command).exit_code, len(trainer.jobs)) == (0, 7)


def test_model_error_aborts_the_remaining_runs(data, trainer):
    def raise_download_error(job):
        raise synth.SynthError("the weights can't be fetched")

    trainer.on_job_start = raise_download_error
    with pytest.raises(synth.SynthError, match="can't be fetched"):
        synth.compare(data)
    assert len(trainer.jobs) == 1


def test_six_way_preset_has_the_published_proportions(data, trainer):
    result = synth.compare(data, experiment="six-way", seeds=1)
    assert [arm.train_objects for arm in result.arms] == [
        [100, 10, 10], [20, 10, 10], [10, 10, 10], [100, 50, 50], [100, 60, 60], [100, 100, 100],
    ]  # fmt: skip
    assert (result.headline.arm, result.headline.difference.low) == ("rare-x5", None)


def test_experiment_file_is_merged_with_keyword_settings(data, trainer, tmp_path):
    (tmp_path / "study").mkdir()
    (tmp_path / "study/counts.yaml").write_text("green: 25")
    arms = [
        "baseline",
        "undersample",
        {
            "name": "../=x",
            "method": "image",
            "recipe": "aerial",
            "target": "counts.yaml",
            "strategies": ["focal:2"],
        },
        {"name": "both", "use": "duplicate+undersample+class-weights"},
    ]
    content = {"arms": arms, "target": 30, "models": ["a.pt", "timm/b"], "seeds": [7], "steps": 5}
    content |= {"set": {"lr0": "1e-3", "cos_lr": True}, "class_weight": {"blue": 3}, "rare": ["blue"]}
    (tmp_path / "study/file.yaml").write_text(yaml.safe_dump(content))
    result = synth.compare(data, experiment="study/file.yaml", steps=6, set=["cos_lr=false"])
    assert [arm.train_objects for arm in result.arms] == [
        [100, 10, 10],
        [30, 10, 10],
        [100, 25, 10],
        [30] * 3,
    ] * 2
    assert [job["strategies"] for job in trainer.jobs[:4]] == [{}, {}, {"focal": 2}, {"class-weights": None}]
    job = trainer.jobs[3]
    assert (job["seed"], job["schedule"]["steps"], job["class_weights"]) == (7, 6, [1, 1, 3])
    assert job["overrides"] == {"lr0": 0.001, "cos_lr": False}
    assert [entry.rare for entry in result.classes] == [False, False, True]
    assert "stand-in" in result.models["timm/b"] and "stand-in" in str(result)
    assert all((result.out / run.file).resolve().parent.name == "runs" for run in result.runs)


def test_reduction_arms_use_equal_epochs_and_a_random_control(data, trainer):
    result = synth.compare(data, arms="baseline,reduce:mms:0.25", steps=200, seeds=2)
    assert [(arm.arm, arm.equal_epochs, arm.steps, arm.train_images) for arm in result.arms] == [
        ("baseline", False, 200, 120), ("reduce:mms:0.25", True, 50, 30), ("reduce:srs:0.25", True, 50, 30),
    ]  # fmt: skip
    assert (result.headline.arm, result.headline.control) == ("reduce:mms:0.25", "reduce:srs:0.25")


def test_scoring_falls_back_to_val_and_lateral_class_names_disable_flips(trainer, tmp_path):
    data = write_shapes(
        tmp_path / "data", {"train": (20, 5, 5), "val": (4, 4, 0)}, ("=1+1", "turn left", "c")
    )
    result = synth.compare(data, arms="baseline,mixup", seeds=2)
    assert result.split == "val" and "no labelled test split" in str(result)
    assert [job["overrides"]["fliplr"] for job in trainer.jobs] == [0] * 4
    assert result.arms[0].classes[2].mean is result.comparisons[0].classes[2].mean is None
    assert ",'=1+1," in (result.out / "results.csv").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arms": "baseline,synthetc"}, "Did you mean 'synthetic'"),
        ({"arms": "focal,focal"}, "two arms"),
        ({"arms": "tiles+image"}, "two choices"),
        ({"arms": "reduce:mms"}, "KEEP"),
        ({"arms": "tiles+reduce:mms:0.5"}, "not both"),
        ({"arms": [{"name": "a", "metod": "tiles"}]}, "Did you mean 'method'"),
        ({"target": "purple=3"}, "unknown class"),
        ({"set": ["optimizer=auto"]}, "arms would differ"),
        ({"set": ["nbs=64"]}, "same steps"),
        ({"set": ["data=x.yaml"]}, "manages"),
        ({"steps": 0}, "steps"),
        ({"steps": 5, "epochs": 5}, "not both"),
        ({"class_weight": ["red=2"]}, "no arm"),
        ({"experiment": "sixway"}, "six-way"),
    ],
)
def test_invalid_settings_are_rejected_before_writing(data, trainer, settings, message):
    with pytest.raises(synth.UsageError, match=message):
        synth.compare(data, **settings)
    assert not Path("runs").exists()


def test_output_directory_with_unrelated_files_is_rejected(data, trainer, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(synth.OutputError, match="holds no study"):
        synth.compare(data, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["results.csv"]


def test_missing_trainer_error_names_the_extra(data, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("synth.learning.launch.find_spec", lambda name: None)
    for call in (synth.train, synth.compare, lambda data: synth.eval(data, model="best.pt")):
        with pytest.raises(synth.MissingExtraError, match=r"\[train\]"):
            call(data)


def test_a_resumed_experiment_keeps_its_precision_and_pairs_no_other(data, trainer):
    trainer.precision = "float32"
    synth.compare(data, arms="baseline", seeds=2, steps=10)
    trainer.precision = "bfloat16"  # as a node that ignored the override would report
    result = synth.compare(data, arms="baseline,focal", seeds=3, steps=10)
    assert [job["overrides"] for job in trainer.jobs] == [{}] * 2 + [{"amp": False}] * 4
    assert result.comparisons[0].seeds == [2]
    assert any("only runs of one precision are paired" in note for note in result.notes)


def test_folds_score_every_image_once_and_match_those_that_convert_writes(data, trainer, monkeypatch):
    def read_images(directory):
        return {path.read_bytes() for path in Path(directory).iterdir()}

    test_images, synthetic_sources = {}, {}

    def record_images(job, on_poll):
        fold_directory = Path(job["data"]).parent
        test_images[job["seed"]] = read_images(fold_directory / "images/test")
        entries = map(json.loads, (Path(job["train_images"]).parents[1] / "manifest.jsonl").open())
        synthetic_sources.setdefault(job["seed"], set()).update(
            (data / source).read_bytes()
            for entry in entries
            if entry["split"] == "train"
            for source in entry["sources"]
        )
        return trainer(job, on_poll)

    monkeypatch.setattr("synth.commands.compare.run_job", record_images)
    result = synth.compare(data, arms="baseline,synthetic", target=120, folds=3, steps=10)
    totals = np.sum(list(SPLITS.values()), axis=0)
    assert len(result.runs) == 6 and result.comparisons[0].groups["all"].low is not None
    assert result.images == len(set.union(*test_images.values())) == totals.sum()
    assert [row.scored for row in result.classes] == totals.tolist()
    synth.convert(data, folds=3, out="folds")
    for fold, images in test_images.items():
        assert images == read_images(f"folds/fold-{fold + 1}/images/test")
        assert synthetic_sources[fold] and not images & synthetic_sources[fold]


def test_the_result_ends_with_advice_for_the_weak_classes(data, trainer, monkeypatch):
    def miss_rare_objects(job, on_poll):
        outcome = trainer(job, on_poll)
        path = Path(job["directory"], "test.npz")
        evaluation = SplitEvaluation.from_npz(path)
        evaluation.confusion[1:3, -1] = 20
        evaluation.save_npz(path)
        return outcome

    monkeypatch.setattr("synth.commands.compare.run_job", miss_rare_objects)
    result = synth.compare(data, arms="baseline", seeds=2, steps=10)
    assert {row.name for row in result.advice if row.action == "label more of it"} == {"green", "blue"}
    assert "it has only 10 distinct train images" in str(result).splitlines()[-1]
    assert "green</bdi>: label more of it" in (result.out / "report.html").read_text()
