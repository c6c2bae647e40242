"""The floor, a lower bound on a command's time: importing NumPy and OpenCV, plus the unavoidable image I/O.

python -m benchmarks.floor prepare COMMAND DATASET OUTPUT TASKS    list the I/O that produced OUTPUT
python -m benchmarks.floor run TASKS DIRECTORY WORKERS             do only that I/O

For a command that writes a dataset, that is copying the originals, decoding each source once, and encoding
and writing as many images like synth's. For any other, it is reading the first block of every file.
`validate` and `reduce` also decode the images that they look at, at an eighth of the size.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np

MAX_SAMPLES = 24  # Encoding time depends on content, so the floor encodes samples of synth's output.
MAX_SAMPLE_PIXELS = 30e6
DECODE_FLAGS = {1: cv2.IMREAD_COLOR} | {n: getattr(cv2, f"IMREAD_REDUCED_COLOR_{n}") for n in (2, 4, 8)}


def prepare_tasks(command, dataset, output_directory, task_directory):
    """Write the I/O tasks of synth's `command` to `task_directory`."""
    task_directory.mkdir()
    tasks = (
        list_output_tasks(dataset, output_directory, task_directory)
        if (output_directory / "manifest.jsonl").exists()
        else []
    )
    tasks = tasks or [("read", str(path)) for path in dataset.rglob("*.*") if path.is_file()]
    image_paths = [task[1] for task in tasks if task[1].endswith((".jpg", ".png"))]
    if command == "reduce":
        image_paths = [
            str(path) for path in dataset.rglob("*.jpg") if "train" in path.relative_to(dataset).parts
        ]
    if command in ("validate", "reduce"):
        tasks += [("decode", path, 8) for path in image_paths]
    (task_directory / "tasks.json").write_text(json.dumps(tasks))


def list_output_tasks(dataset, output_directory, task_directory):
    """Return the copy, decode and encode tasks of a manifest, and save sample images to encode."""
    from synth.imaging.codec import select_decoder_reduction

    entries = [json.loads(line) for line in (output_directory / "manifest.jsonl").read_bytes().splitlines()]
    tasks = [
        ("copy", f"{dataset}/{entry['sources'][0]}") for entry in entries if entry["kind"] != "synthetic"
    ]
    rendered = [entry for entry in entries if entry["kind"] == "synthetic"]
    max_scales = {}
    for layer in (layer for entry in rendered for layer in entry["layers"]):
        max_scales[layer["source"]] = max(max_scales.get(layer["source"], 0), np.hypot(*layer["matrix"][:2]))
    tasks += [
        ("decode", f"{dataset}/{source}", select_decoder_reduction(scale))
        for source, scale in max_scales.items()
    ]

    sample_count = pixel_count = 0
    for row in np.random.default_rng(0).permutation(len(rendered))[:MAX_SAMPLES]:
        if pixel_count < MAX_SAMPLE_PIXELS:
            image = cv2.imread(f"{output_directory}/{rendered[row]['file']}")
            np.save(task_directory / f"{sample_count}.npy", image)
            sample_count, pixel_count = sample_count + 1, pixel_count + image.size / 3
    return tasks + [("encode", str(index * sample_count // len(rendered))) for index in range(len(rendered))]


def run_tasks(task_directory, output_directory, workers):
    """Run the prepared tasks in `workers` processes, then exit."""
    cv2.setNumThreads(0)
    tasks = json.loads((task_directory / "tasks.json").read_bytes())
    samples = {path.stem: np.load(path, "r") for path in task_directory.glob("*.npy")}

    def run_partition(worker_index):
        """Run every `workers`-th task, starting at `worker_index`."""
        for index in range(worker_index, len(tasks), workers):
            match tasks[index]:
                case "read", path:
                    file = os.open(path, os.O_RDONLY)
                    os.read(file, 4096)
                    os.close(file)
                case "copy", path:
                    shutil.copyfile(path, f"{output_directory}/{index}.copy")
                case "decode", path, reduction:
                    cv2.imread(path, DECODE_FLAGS[reduction])
                case "encode", sample:
                    encoded = cv2.imencode(".jpg", samples[sample], [cv2.IMWRITE_JPEG_QUALITY, 95])[1]
                    with open(f"{output_directory}/{index}.jpg", "wb") as file:
                        file.write(encoded)

    # Processes are faster than threads for these tasks.
    child_pids = []
    for worker_index in range(1, workers):
        pid = os.fork()
        if pid == 0:
            run_partition(worker_index)
            os._exit(0)
        child_pids.append(pid)
    run_partition(0)
    sys.exit(any(os.waitpid(pid, 0)[1] for pid in child_pids))


if __name__ == "__main__":
    if sys.argv[1] == "prepare":
        prepare_tasks(sys.argv[2], *map(Path, sys.argv[3:]))
    else:
        run_tasks(Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
