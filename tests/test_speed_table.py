import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="the benchmark reads POSIX resource usage")
def test_speed_benchmark_prints_a_row_for_a_generated_dataset(tmp_path):
    command = [sys.executable, "-m", "benchmarks.speed", tmp_path, "png", "--scale", "0.05", "--no-peers"]
    stdout = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    name, command_cell, image_count = (cell.strip() for cell in stdout.splitlines()[-1].split("|")[1:4])
    assert (name, command_cell) == ("png", "`balance png --target 30 --method image`")
    assert int(image_count) > 0
