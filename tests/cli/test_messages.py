"""Bad input and failures give a message and an exit status, never a traceback or a forged line."""

import shlex
from dataclasses import replace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import synth
from synth.balancing import balancer
from synth.cli.main import main
from synth.commands import compare
from synth.synthesis.rendering.canvas import CanvasRenderer
from tests.commands.helpers import run_cli

pytestmark = pytest.mark.usefixtures("in_temporary_directory")

NESTED_DOCUMENTS = {
    "parser overflow": "\n" + "- " * 2000 + "x",
    "over the limit": "[" * 70 + "]" * 70,
    "cycle": "&a [*a]",
    "alias chain": "[&a0 [x], " + ", ".join(f"&a{level + 1} [*a{level}]" for level in range(99)) + "]",
}


@pytest.fixture
def write_dataset(box_dataset):
    def write_with_names(*names):
        synth.convert(replace(box_dataset, names=names or box_dataset.names), format="yolo", out="data")

    return write_with_names


def test_unencodable_name_is_escaped(write_dataset):
    write_dataset("고양이", "café", "dog")
    result = CliRunner(charset="cp1252").invoke(main, ["inspect", "data"], catch_exceptions=False)
    assert result.exit_code == 0 and "\\uace0" in result.output and "café" in result.output


@pytest.mark.parametrize("separator", ["\n", "\r", "\u2028"])
def test_line_break_in_a_class_name_starts_no_line(write_dataset, separator):
    write_dataset("cat", "dog", f"ant{separator}FORGED")
    for arguments in (
        ["inspect", "--target", 90],
        ["balance", "--target", 90, "--dry-run"],
        ["balance", "--rare", "x"],
    ):
        output = run_cli(*arguments, "data").output
        assert "FORGED" in output and not any(line.startswith("FORGED") for line in output.splitlines())


def test_line_break_in_a_file_name_starts_no_line(write_dataset, tmp_path):
    write_dataset()
    (tmp_path / "data/images/train/a\nFORGED.png").write_bytes(b"text")
    for command in ("validate", "balance"):
        assert "a\\nFORGED.png" in run_cli(command, "data").output
    assert "\nFORGED" not in run_cli("balance", "missing\nFORGED").output


@pytest.mark.parametrize("document", NESTED_DOCUMENTS)
def test_every_yaml_input_rejects_deep_nesting(box_dataset, tmp_path, document):
    (tmp_path / "deep.yaml").write_text(f"names: {NESTED_DOCUMENTS[document]}")
    calls = (
        lambda: synth.balance(box_dataset, target="deep.yaml"),
        lambda: synth.balance(box_dataset, recipe="deep.yaml"),
        lambda: synth.balance(box_dataset, recipe={"albumentations": "deep.yaml"}),
        lambda: synth.compare(box_dataset, experiment="deep.yaml"),
        lambda: synth.balance("deep.yaml"),
    )
    for call in calls:
        with pytest.raises(synth.SynthError, match=r"(?s)deep\.yaml.*nests too deeply"):
            call()


def test_alias_expansion_and_deep_json_are_rejected(box_dataset, tmp_path):
    levels = [f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 10}]" for level in range(9)]
    (tmp_path / "large.yaml").write_text("\n".join(["a0: &a0 x", *levels]))
    with pytest.raises(synth.UsageError, match="expands to"):
        synth.balance(box_dataset, target="large.yaml")
    (tmp_path / "deep.json").write_text("[" * 1_000_000 + "]" * 1_000_000)
    with pytest.raises(synth.UsageError, match=r"deep\.json"):
        synth.balance(box_dataset, recipe="deep.json")


@pytest.mark.parametrize(
    "allocate",
    [lambda: np.empty(1 << 60, np.uint8), lambda: cv2.resize(np.zeros((2, 2)), (1 << 29, 1 << 29))],
    ids=["numpy", "opencv"],
)
def test_failed_allocation_is_a_message(write_dataset, monkeypatch, tmp_path, allocate):
    write_dataset()
    monkeypatch.setattr(CanvasRenderer, "render_file", lambda *_: allocate())
    result = run_cli("balance", "data", "--target", 12)
    assert result.exit_code == 1 and "out of memory" in result.output and "--workers" in result.output
    assert not (tmp_path / "balanced").exists()


def test_missed_target_has_its_own_exit_status(write_dataset):
    write_dataset()
    assert run_cli("balance", "data", "--target", 12, "--max-reuse", 1, "--dry-run").exit_code == 0
    assert run_cli("balance", "data", "--target", 20, "--max-reuse", 1).exit_code == 3
    assert synth.validate("balanced").images > 12


def test_summary_explains_every_class_that_grew(box_dataset):
    target = {"rarest": 18, "scarce": 12}
    common, scarce, _ = synth.balance(box_dataset, target=target, method="duplicate", dry_run=True).classes
    assert (common.status, scarce.status) == ("grew", "above")
    assert f"Correct labels force {common.after - common.before} extra objects" in common.cause
    assert f"Correct labels force {scarce.after - 12} extra objects" in scarce.cause


def test_summary_explains_common_objects_that_paste_adds(polygon_dataset):
    common, *_ = synth.balance(polygon_dataset, target={"rarest": 18}, method="paste", dry_run=True).classes
    assert common.cause.startswith(f"Pasting adds {common.after - common.before} extra objects")


def test_copies_are_counted_per_source_object(box_dataset, monkeypatch):
    def plan_with_one_group(dataset, *arguments):
        images = replace(dataset.images, group_id=dataset.images.split.astype(int))
        return balancer.plan_balancing(replace(dataset, images=images), *arguments)

    monkeypatch.setattr("synth.commands.balance.plan_balancing", plan_with_one_group)
    row = synth.balance(box_dataset, target={"scarce": 30}, dry_run=True).classes[1]
    assert (row.variety.sources_used, row.variety.mean_copies, row.variety.most_copies) == (1, 20, 20)


def test_suggested_compare_command_reaches_training(write_dataset, monkeypatch):
    def stop_before_training(*_):
        raise synth.SynthError("reached training")

    write_dataset()
    advice = synth.balance("data", target={"a b": 20}, rename={"rarest": "a b"}, dry_run=True).advice
    monkeypatch.setattr(compare, "require_trainer", stop_before_training)
    assert "reached training" in run_cli(*shlex.split(advice[0].split("`")[1])[1:]).output
