"""Tests `synth demo`."""

from click.testing import CliRunner

from benchmarks.audit import count_train_objects
from synth.cli.main import main


def test_demo_can_run_twice_in_one_directory(tmp_path):
    for _ in range(2):
        assert CliRunner().invoke(main, ["demo", str(tmp_path)]).exit_code == 0
    assert len(set(count_train_objects(tmp_path / "balanced").values())) == 1
