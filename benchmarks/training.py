"""Time `synth train`, `synth compare` and the train loader beside plain Ultralytics.

python -m benchmarks.training DATASET ROW [ROW ...] [--device cpu] [--set KEY=VALUE ...]

Both sides get the same model, image size, batch, steps and augmentation.
Times include start-up and validation.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

import synth
from benchmarks.timing import measure_command
from synth.learning.jobs import build_epoch_schedule

BATCH_SIZE, SEED_COUNT, ARM_COUNT = 16, 3, 3
PEER_SCRIPT = Path(__file__).parent / "peers/ultralytics_train.py"
# Plain Ultralytics needs a timm model as a checkpoint, and downloads two fonts unless they exist.
PREPARE_PEER = """
import sys, torch
from ultralytics.nn.tasks import DetectionModel
from synth.learning.training import environment, models
environment.configure_ultralytics(1)
source = models.load_model(sys.argv[1], "detect")
if source.backbone is not None:
    model = DetectionModel(source.architecture, verbose=False)
    model.model[0].net = source.backbone.net
    torch.save({"model": model, "train_args": {"task": "detect"}}, sys.argv[2])
"""


class Benchmark:
    """Runs both sides on one YOLO copy of the dataset."""

    def __init__(self, options, directory):
        self.options, self.directory = options, directory
        synth.convert(options.dataset, format="yolo", out=directory / "data")
        self.data = directory / "data/data.yaml"
        self.image_count = len(list(directory.glob("data/images/train/*")))
        checkpoint = directory / "start.pt"
        self.run_python("-c", PREPARE_PEER, options.model, checkpoint)
        self.peer_model = checkpoint if checkpoint.exists() else options.model

    def run_python(self, *arguments):
        return measure_command([sys.executable, *arguments], YOLO_CONFIG_DIR=str(self.directory))

    def run_synth(self, command, *arguments):
        options = self.options
        flags = [f"--{name}={getattr(options, name)}" for name in ("model", "imgsz", "epochs", "device")]
        flags += [f"--set={assignment}" for assignment in options.set]
        return self.run_python(
            "-m",
            "synth",
            command,
            self.data,
            *flags,
            *arguments,
            f"--out={self.directory / command}",
            "--json",
        )

    def run_peer(self, mode, **arguments):
        arguments |= {
            "data": self.data,
            "imgsz": self.options.imgsz,
            "device": self.options.device,
            "project": self.directory,
        }
        return self.run_python(
            PEER_SCRIPT, os.cpu_count(), mode, *(f"{key}={value}" for key, value in arguments.items())
        )

    def train_peer(self, name, **arguments):
        """Run `yolo train` with its defaults, except for those that change the steps or the augmentation."""
        schedule = build_epoch_schedule(self.options.epochs, self.image_count, BATCH_SIZE)
        return self.run_peer(
            "train",
            model=self.peer_model,
            name=name,
            epochs=self.options.epochs,
            nbs=BATCH_SIZE,
            close_mosaic=schedule["no_mosaic_epochs"],
            augmentations=[],
            **arguments,
        )

    def measure_train(self):
        own = self.run_synth("train")
        print(f"train: synth {own.seconds:.1f} s", json.loads(own.stdout)["training"], flush=True)
        peer = self.train_peer("peer")
        print(f"train: Ultralytics {peer.seconds:.1f} s, ratio {peer.seconds / own.seconds:.2f}")

    def measure_compare(self):
        """Time nine runs against the loop's baseline arm, whose time is tripled: arms take equal steps."""
        own = self.run_synth("compare", "--target=max", "--score-on=val")
        result = json.loads(own.stdout)
        scores = [run["means"]["all"]["ap50_95"] for run in result["runs"] if run["arm"] == "baseline"]
        print(f"compare: synth {own.seconds:.1f} s, baseline AP50-95 {scores}", flush=True)
        seconds, peer_scores = 0, []
        for seed in range(SEED_COUNT):
            seconds += self.train_peer(f"peer-{seed}", seed=seed).seconds
            validation = self.run_peer("val", model=self.directory / f"peer-{seed}/weights/best.pt")
            seconds += validation.seconds
            peer_scores.append(
                100 * float(re.search(r"^ +all .* (\S+)$", validation.stdout, re.MULTILINE)[1])
            )
            print(
                f"compare: Ultralytics {seconds:.1f} s for {seed + 1} runs, AP50-95 {peer_scores}", flush=True
            )
        difference = np.mean(scores) - np.mean(peer_scores)
        print(f"compare: ratio {ARM_COUNT * seconds / own.seconds:.2f}, AP50-95 difference {difference:+.2f}")

    def measure_loader(self):
        stdout = self.run_python("-m", "benchmarks.loader_rate", self.data, self.options.imgsz).stdout
        peer, own = json.loads(stdout.splitlines()[-1])
        print(
            f"loader: synth {own:.0f}, Ultralytics {peer:.0f} samples per CPU second, ratio {own / peer:.2f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("rows", nargs="+", choices=("train", "compare", "loader"))
    parser.add_argument("--model", default="yolov8n.yaml")
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--device", default="0")
    parser.add_argument("--set", action="append", default=[], help="for synth only, such as amp=False")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = Benchmark(options, Path(directory))
        for row in options.rows:
            getattr(benchmark, f"measure_{row}")()


if __name__ == "__main__":
    main()
