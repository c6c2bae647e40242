"""Tests with real Ray processes. Commands run as subprocesses, to keep Ray's global state out of pytest."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import pytest

import synth
from tests.learning.shapes import hash_files, write_shapes

pytestmark = pytest.mark.skipif(not find_spec("ray") or sys.platform != "linux", reason="needs Ray on Linux")

NETWORK_NAMESPACE_PREFIX = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]
STRACE_PREFIX = [
    "strace",
    "-f",
    "--seccomp-bpf",
    "-qq",
    "-s0",
    "-e",
    "trace=bind,connect,sendto,sendmsg,sendmmsg",
]


@pytest.fixture(scope="module")
def environment():
    # Not under pytest's temporary directory, whose paths are too long for Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as directory:
        yield {**os.environ, "RAY_TMPDIR": directory, "HOME": directory}


@pytest.fixture(scope="module")
def cluster(environment):
    script = [sys.executable, Path(__file__).with_name("two_node_cluster.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script, env=environment, text=True, **pipes) as process:
        process.address = process.stdout.readline().strip()
        assert process.address.startswith("127.0.0.1:")
        yield process


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("data"), {"train": (30, 5, 5), "val": (2, 2, 2)})


def start_command(environment, *arguments, prefix=()):
    command = [*prefix, sys.executable, "-m", "synth", *arguments, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(list(map(str, command)), env=environment, text=True, **pipes)


def wait_for_result(process):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == 0, stderr
    return json.loads(stdout)


def read_output_files(out):
    """Return the bytes of each output file, except those that contain the output path or a timestamp."""
    files = [path for path in out.rglob("*") if path.is_file()]
    metadata_paths = {out / "summary.json", out / "report.html", *out.glob(".*")}
    return {path.relative_to(out): path.read_bytes() for path in files if path not in metadata_paths}


def get_parent_pid(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def find_active_attempts(directory):
    """Return the directory, by worker PID, of each attempt that has written at least ten images."""
    attempt_directories = [
        path for path in directory.glob("*/images/train/.attempts/*") if (path / "9").exists()
    ]
    return {int(path.name.partition("-")[0]): path for path in attempt_directories}


@pytest.mark.parametrize("method", ["tiles", "duplicate"])
def test_two_node_output_is_identical_to_local_output(cluster, environment, data, tmp_path, method):
    settings = ["--target", 300, "--method", method, "--ray-address", cluster.address]
    wait_for_result(start_command(environment, "balance", data, *settings, "--out", tmp_path / "ray"))
    synth.balance(data, target=300, method=method, out=tmp_path / "local")
    assert read_output_files(tmp_path / "ray") == read_output_files(tmp_path / "local")


def test_killed_worker_does_not_change_the_output(cluster, environment, data, tmp_path):
    settings = ["--target", 1500, "--method", "image", "--executor", "ray", "--ray-address", cluster.address]
    process = start_command(environment, "balance", data, *settings, "--out", tmp_path / "ray")
    node_pids, killed_pid = set(), None
    while process.poll() is None and (not killed_pid or len(node_pids) < 2):
        for worker_pid, directory in find_active_attempts(tmp_path).items():
            if worker_pid != killed_pid:
                node_pids.add(get_parent_pid(worker_pid))
            if not killed_pid and not (directory / "500").exists():  # less than half of a 1,000-image chunk
                assert get_parent_pid(get_parent_pid(worker_pid)) == cluster.pid
                os.kill(killed_pid := worker_pid, signal.SIGKILL)
        time.sleep(0.005)
    assert wait_for_result(process)["synthetic_images"] > 4000
    assert killed_pid and len(node_pids) == 2
    synth.balance(data, target=1500, method="image", out=tmp_path / "local")
    assert read_output_files(tmp_path / "ray") == read_output_files(tmp_path / "local")
    synth.balance(data, target=31, out=tmp_path / "ray", overwrite=True)  # raises unless the checksums match


def test_task_error_is_reported_and_nothing_is_written(cluster, environment, data, tmp_path):
    script = """
import pathlib, sys, synth
def corrupt_files(stage, done, total):
    if stage.startswith("Copying") and done == total:
        for path in pathlib.Path(sys.argv[1]).glob("images/train/*"):
            path.write_bytes(b"not an image")
try:
    synth.balance(sys.argv[1], target="max", out=sys.argv[2], ray_address=sys.argv[3], progress=corrupt_files)
except synth.DataError as error:
    print(error)
"""
    arguments = [shutil.copytree(data, tmp_path / "data"), tmp_path / "out", cluster.address]
    stdout = subprocess.check_output([sys.executable, "-c", script, *arguments], env=environment, text=True)
    assert re.fullmatch(r"\S+/images/train/\S+: the image can't be decoded\n", stdout)
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["data"]


@pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the train extra")
def test_experiment_runs_are_distributed_over_nodes(cluster, environment, data, tmp_path):
    before = hash_files(data)
    settings = ["--arms", "baseline,synthetic", "--model", "yolov8n.yaml", "--imgsz", 64, "--batch", 4]
    settings += ["--target", "max"]
    settings += ["--steps", 4, "--checkpoints", 1, "--seeds", 1, "--ray-address", cluster.address]
    process = start_command(environment, "compare", data, *settings, "--out", tmp_path / "study")
    concurrent_run_count = 0
    while process.poll() is None and concurrent_run_count < 2:
        concurrent_run_count = len(list(tmp_path.glob("study/.scratch/*/attempt-*")))
        time.sleep(0.05)
    result = wait_for_result(process)
    assert ([run["steps"] for run in result["runs"]], result["failures"], concurrent_run_count) == (
        [4, 4],
        [],
        2,
    )
    assert len(list(tmp_path.glob("study/weights/*.pt"))) == 2
    assert hash_files(data) == before


def test_local_ray_uses_only_loopback_addresses(environment, data, tmp_path):
    """The command runs in an isolated network namespace, where strace records its connections."""
    if (
        not shutil.which("unshare")
        or subprocess.run([*NETWORK_NAMESPACE_PREFIX, *STRACE_PREFIX, "true"], capture_output=True).returncode
    ):
        pytest.skip("needs strace, ip and network namespaces")
    tracing_prefix = [*NETWORK_NAMESPACE_PREFIX, *STRACE_PREFIX, "-o", tmp_path / "trace"]
    wait_for_result(
        start_command(
            environment,
            "balance",
            data,
            "--target=max",
            "--executor",
            "ray",
            "--out",
            tmp_path / "ray",
            prefix=tracing_prefix,
        )
    )
    trace = (tmp_path / "trace").read_text()
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace))
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "htons(53)" not in trace
    synth.balance(data, target="max", out=tmp_path / "local")
    assert read_output_files(tmp_path / "ray") == read_output_files(tmp_path / "local")
