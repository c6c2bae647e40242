"""Builds small inputs for preview and report tests, and parses the reports."""

import re
from html import unescape

import numpy as np

import synth
from synth.results.compare import (
    ArmSummary,
    CompareResult,
    Comparison,
    Difference,
    Headline,
    RunFailure,
    ScoreStatistics,
)
from synth.results.scores import ClassCounts

SPECIAL_CHARACTER_NAMES = ("common", "<script>alert(1)</script>", '-it\'s "$HOME" `id` 고양이')


def build_many_class_dataset(count, objects_per_class=5):
    """Return a dataset of `count` classes in which every image has ten objects of different classes."""
    class_ids = np.resize(np.arange(count), (count * objects_per_class // 10 + 2, 10))
    boxes = [[[8 * i, 4, 8 * i + 6, 12] for i in range(10)]] * len(class_ids)
    images = np.random.default_rng(0).integers(0, 255, (len(class_ids), 16, 80, 3), np.uint8)
    return synth.from_arrays(
        images, boxes, class_ids, splits=["train"] * (len(class_ids) - 2) + ["val", "test"]
    )


def build_compare_result(out, names=SPECIAL_CHARACTER_NAMES):
    """Return a fabricated result in which the first class is common and the last has no test objects."""
    count = len(names)
    gain, loss = Difference(2.5, 1.0, 4.0, 2.1, "better"), Difference(-1.5, -2.5, -0.5, 1.4, "worse")
    groups = {"all": Difference(0.4, -0.9, 1.7, 1.9, "no clear difference"), "rare": gain, "other": loss}
    confusion = (40 * np.eye(count + 1, dtype=int) + 2).tolist()
    confusion[0][1], confusion[-1][-1] = 17, 0
    scores = [ScoreStatistics(41.5, 0.8)] * (count - 1) + [ScoreStatistics(None, None)]
    arms = [
        ArmSummary(
            arm=arm,
            model="n.pt",
            definition={},
            equal_epochs=False,
            seeds=[0, 1],
            steps=90,
            train_images=60,
            train_objects=[9] * count,
            train_seconds=75.0,
            energy=None,
            groups=dict.fromkeys(groups, scores[0]),
            classes=scores,
            confusion=confusion,
        )
        for arm in ("baseline", "duplicate", "synthetic")
    ]
    classes = [loss, *[gain] * (count - 2), Difference(None)]
    return CompareResult(
        out=out,
        verdict="synthetic against duplicate on the rare classes: synthetic is better.",
        headline=Headline("synthetic", "duplicate", "n.pt", "rare", gain),
        split="test",
        images=72,
        settings={"steps": 90, "rare": list(names[1:3]), "set": {"lr0": 0.002}},
        models={"n.pt": "n.pt"},
        classes=[ClassCounts(name, cls > 0, 9, 5 * (cls < count - 1)) for cls, name in enumerate(names)],
        arms=arms,
        comparisons=[Comparison("synthetic", arm.arm, "n.pt", [0, 1], groups, classes) for arm in arms[:2]],
        runs=[],
        failures=[RunFailure("baseline", "n.pt", 2, "out of <b>memory</b>")],
        notes=["Two seeds give wide intervals."],
        advice=[],
    )


def extract_section(page, name):
    return re.search(f'<section id="{name}">.*?</section>', page, re.DOTALL)[0]


def extract_text(markup):
    return " ".join(unescape(re.sub("<[^>]*>", " ", markup)).split())


def read_reproduction_code(out):
    return unescape(
        re.search('<pre id="command">(.*?)</pre>', (out / "report.html").read_text("utf-8"), re.DOTALL)[1]
    )


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file()
    }
