"""Real training on the CPU, with every attempt to reach the network refused and recorded."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import synth
from synth.learning import embed_images
from synth.learning.processes import wait_for_exit
from tests.learning.shapes import hash_files, write_shapes

pytestmark = pytest.mark.skipif(not find_spec("ultralytics"), reason="needs the train extra")

NETWORK_GUARD = """
import socket, sys

def reject_network_event(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname") or (
        event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX
    ) or (event == "subprocess.Popen" and any(word in str(arguments[1]) for word in ("curl", " install"))):
        with open(__file__ + ".log", "a") as log:
            print(event, arguments, file=log)
        raise OSError("no network")

sys.addaudithook(reject_network_event)
open(__file__ + ".log", "a").close()
"""

ULTRALYTICS_SCORES = """
import json, sys
from synth.learning.training.environment import configure_ultralytics
from ultralytics import YOLO

configure_ultralytics(1)
box = YOLO(sys.argv[1]).val(data=sys.argv[2], split="test", plots=False, project=sys.argv[3]).box
columns = box.p, box.r, box.f1, box.ap50, box.all_ap[:, 5], box.ap
print(json.dumps([list(map(float, row)) for row in zip(*columns)]))
"""

CACHE_A_BACKBONE = """
import sys, pathlib, safetensors.torch, timm
repository = pathlib.Path(sys.argv[1], "models--timm--test_resnet.r160_in1k")
for name in ("refs", "snapshots/1"):
    (repository / name).mkdir(parents=True)
(repository / "refs/main").write_text("1")
safetensors.torch.save_model(timm.create_model("test_resnet"), repository / "snapshots/1/model.safetensors")
"""


@pytest.fixture(scope="module", autouse=True)
def no_network(tmp_path_factory):
    directory = tmp_path_factory.mktemp("guard")
    (directory / "sitecustomize.py").write_text(NETWORK_GUARD)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        patch.setenv("PYTHONPATH", os.pathsep.join(map(os.path.abspath, sys.path)))
        patch.delenv("YOLO_OFFLINE")
        yield
    assert (directory / "sitecustomize.py.log").read_text() == ""


def run_python(*arguments, directory):
    environment = {**os.environ, "YOLO_CONFIG_DIR": str(directory), "YOLO_OFFLINE": "1"}
    completed = subprocess.run(
        [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


def test_inside_the_trainer(tmp_path):
    tests = Path(__file__).with_name("inside_trainer.py")
    assert " passed" in run_python(
        "-m", "pytest", "-q", f"--basetemp={tmp_path / 't'}", tests, directory=tmp_path
    )


def test_a_detector_learns_and_eval_agrees_with_ultralytics(tmp_path):
    splits = {"train": (64, 48, 16), "val": (6, 6, 6), "test": (20, 20, 0)}
    data = write_shapes(tmp_path / "data", splits)
    with (data / "images/train/train000.jpg").open("ab") as file:
        file.write(b"Ultralytics rewrites a JPEG that ends like this")
    checksums = hash_files(data)
    settings = {"lr0": 0.004, "mosaic": 0, "scale": 0.1, "hsv_s": 0, "hsv_v": 0}
    trained = synth.train(
        data,
        model="yolov8n.yaml",
        imgsz=64,
        epochs=16,
        batch=8,
        set=settings,
        out=tmp_path / "run",
        workers=1,
    )
    assert trained.training.steps == 256
    assert not list(trained.out.glob(".*"))

    # The same labels, with the classes in another order.
    shuffled = write_shapes(tmp_path / "shuffled", splits, names=("green", "red", "blue"))
    for path in shuffled.glob("labels/*/*"):
        path.write_text(path.read_text()[0].translate({48: "1", 49: "0"}) + path.read_text()[1:])
    result = synth.eval(shuffled, model=trained.weights, out=tmp_path / "scores")
    green, red, blue = result.scores
    assert hash_files(data) == checksums
    assert (result.split, result.imgsz) == ("test", 64)
    assert result.means["all"].ap50 > 50
    assert blue.ap50 is result.means["rare"].ap50 is None
    assert "blue,rare,16,0,n/a" in (result.out / "eval.csv").read_text()
    assert np.sum(result.confusion, axis=1)[:3].tolist() == [20, 20, 0]

    stdout = run_python(
        "-c", ULTRALYTICS_SCORES, trained.weights, data / "data.yaml", tmp_path, directory=tmp_path
    )
    expected = 100 * np.array(json.loads(stdout.splitlines()[-1]))
    np.testing.assert_allclose([red.to_tuple(), green.to_tuple()], expected, atol=0.01)


def test_a_killed_study_resumes_and_its_arms_take_equal_steps(tmp_path):
    data, out = write_shapes(tmp_path / "data", {"train": (30, 5, 5), "val": (2, 2, 2)}), tmp_path / "study"
    command = ["-m", "synth", "compare", data, "--arms", "baseline,synthetic+focal", "--target", 60]
    command += ["--model", "yolov8n.yaml", "--imgsz", 64, "--batch", 4, "--steps", 23, "--seeds", 1]
    command += ["--checkpoints", 2, "--workers", 1, "--out", out, "--json"]
    with subprocess.Popen([sys.executable, *map(str, command)], stderr=subprocess.DEVNULL) as study:
        while study.poll() is None and not list(out.glob(".scratch/synthetic*/progress")):
            time.sleep(0.02)
        study.kill()
    result = json.loads(run_python(*command, directory=tmp_path))
    assert [(run["resumed"], run["steps"]) for run in result["runs"]] == [(True, 23), (False, 23)]
    assert result["runs"][0]["train_images"] < result["runs"][1]["train_images"]
    assert {run["best_step"] for run in result["runs"]} <= {12, 23}
    assert not (out / ".scratch").exists()


@pytest.mark.skipif(not find_spec("timm"), reason="needs timm")
def test_a_cached_timm_backbone_segments_and_embeds(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    run_python("-c", CACHE_A_BACKBONE, tmp_path / "hub", directory=tmp_path)
    data = write_shapes(tmp_path / "data", {"train": (4, 2, 2), "val": (1, 1, 0)}, polygons=True)
    result = synth.train(
        data, model="timm/test_resnet.r160_in1k", imgsz=64, epochs=1, batch=4, out=tmp_path / "run", workers=1
    )
    assert (result.evaluation.scored, result.training.steps) == ("masks", 2)
    assert "stand-in" in result.model

    first, second = sorted(data.glob("images/val/*"))
    features = embed_images([first, second, first], result.weights, "cpu")
    assert features.shape == (3, 256)
    assert np.allclose(features[0], features[2]) and not np.array_equal(features[0], features[1])


@pytest.mark.skipif(not find_spec("codecarbon"), reason="needs the energy extra")
def test_energy_is_read_offline_and_is_an_estimate_when_runs_share_the_machine(tmp_path):
    script = (
        "from synth.learning.training.energy import track_energy\nwith track_energy(2, False) as reading:\n"
    )
    script += "    sum(range(10**7))\nprint(reading['kwh'] > 0, reading['co2_kg'] > 0, reading['source'])"
    assert run_python("-c", script, directory=tmp_path).split() == ["True", "True", "estimated"]


def test_an_unsupported_ultralytics_is_a_one_line_error(tmp_path, monkeypatch):
    (tmp_path / "ultralytics.py").write_text('__version__ = "8.3.40"')
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(synth.SynthError) as error:
        embed_images([], "yolov8n.yaml")
    assert str(error.value) == "Ultralytics 8.3.40 is installed, but synth needs ultralytics>=8.4.190,<8.5"


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
def test_the_training_process_exits_with_its_parent(tmp_path, signal_name):
    import psutil

    # An import that never returns stands in for a long run.
    (tmp_path / "ultralytics.py").write_text("import time; open('started', 'w'); time.sleep(600)")
    data = write_shapes(tmp_path / "data", {"train": (2, 2, 2), "val": (1, 1, 1)})
    command = [sys.executable, "-m", "synth", "train", data, "--steps", "5", "--out", tmp_path / "run"]
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{os.environ['PYTHONPATH']}"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as parent:
        while parent.poll() is None and not list(tmp_path.glob("run/*/job/started")):
            time.sleep(0.05)
        (child,) = psutil.Process(parent.pid).children()
        parent.send_signal(getattr(signal, signal_name))
        waiter = threading.Thread(target=wait_for_exit, args=[child.pid], daemon=True)
        waiter.start()
        waiter.join(30)
        assert not waiter.is_alive()
