"""Test that weights record their images, and that `eval` scores none of the train images."""

import shutil
from pathlib import Path

import pytest

import synth
from tests.checks.builders import make_label_rows, make_smooth_image, write_labelled_image, write_yolo_dataset
from tests.experiments.test_experiments import SimulatedTrainer


class RecordingTrainer(SimulatedTrainer):
    """Also scores, and keeps the contents of the images that it trains on and scores."""

    def __call__(self, job, check_aborted=None):
        images = Path(job["data"]).parent / "images"
        self.scored = read_contents(images / job["splits"][-1])
        if job["kind"] == "train":
            self.trained = read_contents(job["train_images"])
        defaults = {"train_images": str(images / job["splits"][-1]), "seed": 0, "schedule": {"steps": 1}}
        outcome = super().__call__(defaults | job, check_aborted)
        weights_directory = Path(job["directory"], "training", "weights")
        weights_directory.mkdir(parents=True)
        shutil.copy(outcome["weights"], weights_directory)
        return outcome | {"scored": "boxes", "imgsz": 64}


def read_contents(directory):
    return {path.read_bytes() for path in Path(directory).iterdir()}


@pytest.fixture
def trainer(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    trainer = RecordingTrainer()
    for command in ("train", "eval", "compare"):
        monkeypatch.setattr(f"synth.commands.{command}.require_trainer", lambda *_: None)
        monkeypatch.setattr(f"synth.commands.{command}.run_job", trainer)
    monkeypatch.setattr("synth.commands.train.count_completed_steps", lambda job: 1)
    return trainer


def write_data(root, **counts):
    return write_yolo_dataset(root, names=("a", "b", "c"), **counts)


@pytest.mark.parametrize("command", ["train", "compare", "balance"])
def test_eval_scores_the_recorded_split_of_a_renamed_and_extended_dataset(tmp_path, trainer, command):
    data = write_data(tmp_path / "data", unsplit=20)
    options = {"seed": 3, "split": "50/25/25"}
    if command == "compare":
        synth.compare(data, arms="baseline,focal", seeds=1, steps=5, jobs=1, **options)
    elif command == "balance":
        synth.balance(data, target={"b": 6}, train=True, **options)
    else:
        synth.train(data, steps=5, **options)
    shutil.copy(next(Path("runs").glob("*/weights/*.pt")), "copied.pt")
    data = data.rename("moved")
    for path in [*data.rglob("[0-9]*.jpg"), *data.rglob("[0-9]*.txt")]:
        path.rename(path.with_stem(f"renamed{path.stem}"))
    write_labelled_image(data, "", "new.jpg", make_smooth_image(50), make_label_rows(50))
    for score_on in ("val", "test"):
        result = synth.eval(data, model="copied.pt", score_on=score_on)
        assert result.images == len(trainer.scored) == 5 and not trainer.scored & trainer.trained
        assert any("1 images were in no split" in note for note in result.notes)


def test_train_image_or_its_near_duplicate_in_a_given_val_split_is_not_scored(tmp_path, trainer):
    data = write_data(tmp_path / "data", train=6, val=2)
    weights = synth.train(data, steps=5).weights
    expected = trainer.scored
    shutil.move(data / "images/train/1.jpg", data / "images/val")
    shutil.move(data / "labels/train/1.txt", data / "labels/val")
    write_labelled_image(data, "val", "mirrored.png", make_smooth_image(2)[:, ::-1], make_label_rows(50))
    new_image = write_labelled_image(data, "val", "new.jpg", make_smooth_image(51), make_label_rows(51))
    result = synth.eval(data, model=weights)
    assert trainer.scored == expected | {new_image.read_bytes()}
    assert any("2 val and test images" in note for note in result.notes)


def test_weights_without_a_record_need_splits_from_for_an_unsplit_dataset(tmp_path, trainer):
    data = write_data(tmp_path / "data", unsplit=10)
    Path("old.pt").touch()
    out = synth.convert(data, out="split", split="50/20/30", seed=4).out
    for dataset, options in ((data, {}), (data, {"split": "80/10/10"}), (out, {"resplit": True})):
        with pytest.raises(synth.UsageError, match=r"no record.*--splits-from"):
            synth.eval(dataset, model="old.pt", **options)
    for dataset, options in ((data, {"splits_from": out}), (out, {})):
        synth.eval(dataset, model="old.pt", **options)
        assert trainer.scored == read_contents(out / "images/test")


def test_fine_tuned_weights_keep_the_train_images_of_their_initial_weights(tmp_path, trainer):
    data = write_data(tmp_path / "data", unsplit=20)
    first = synth.train(data, steps=5, split="50/50", seed=0).weights
    trained = trainer.trained
    second = synth.train(data, model=first, steps=5, split="50/50", seed=1).weights
    assert 0 < len(trainer.scored) < 10 and not trainer.scored & trained
    synth.eval(data, model=second)
    assert trainer.scored and not trainer.scored & (trained | trainer.trained)


@pytest.mark.parametrize("options", [{"split": "40/30/30"}, {"folds": 2, "split": "50/50"}])
def test_compare_does_not_score_the_train_images_of_its_initial_weights(tmp_path, trainer, options):
    data = write_data(tmp_path / "data", unsplit=30)
    weights = synth.train(data, steps=5, split="40/60", seed=5).weights
    trained = trainer.trained
    result = synth.compare(data, model=weights, arms="baseline,focal", seeds=1, steps=5, jobs=1, **options)
    assert trainer.scored and not trainer.scored & trained
    assert any("was trained on" in note for note in result.notes)
