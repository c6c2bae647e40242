"""Time reading 100,000 boxes in each format that synth only reads, beside the peers that know the format.

python -m benchmarks.readers                 every format
python -m benchmarks.readers cvat kitti      selected formats

Times are CPU seconds in a process of its own, without imports; the lowest of `--runs`. Every reader must
return the generated boxes to 0.01 pixel. synth also detects the format and reads every image's header.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.environments import ensure_peer_environment
from benchmarks.label_files import WRITERS, BoxesByStem, generate_boxes, write_dataset, write_images

BOXES_PER_IMAGE = 20
PEERS_BY_FORMAT = {
    "labelme": ("globox", "supervision"),
    "cvat": ("globox", "datumaro"),
    "createml": ("supervision",),
    "kitti": ("datumaro",),
    "open-images": ("globox",),
}
_SCRIPT = Path(__file__).parent / "peers/label_readers.py"


def measure_reader(python: str, library: str, format_name: str, directory: Path, boxes: BoxesByStem) -> float:
    """Return the CPU seconds in which `library` reads a dataset. Exit if it does not return `boxes`."""
    roots = [directory / "sample" / format_name, directory / "full" / format_name]
    environment = os.environ | {"PYTHONPATH": str(_SCRIPT.parents[2])}
    output = subprocess.check_output([python, _SCRIPT, library, format_name, *roots], env=environment)
    result = json.loads(output.splitlines()[-1])
    expected = sorted([stem, *box] for stem, image_boxes in boxes.items() for box in image_boxes)
    if sorted(result["rows"]) != expected:
        sys.exit(f"{library} read other boxes from {format_name}: {min(result['rows'])} for {expected[0]}")
    return float(result["seconds"])


def main() -> None:
    """Print synth's time for each format, and each peer's time and its ratio to synth's."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("formats", nargs="*", choices=list(WRITERS), metavar="FORMAT")
    parser.add_argument("--objects", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=Path.home() / ".cache/synth/peers", metavar="DIR")
    arguments = parser.parse_args()
    boxes = generate_boxes(arguments.objects // BOXES_PER_IMAGE, BOXES_PER_IMAGE)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_images(directory / "images", boxes)
        for name in arguments.formats or WRITERS:
            write_dataset(directory / "sample" / name, name, generate_boxes(2, 2), directory / "images")
            write_dataset(directory / "full" / name, name, boxes, directory / "images")
            pythons = {"synth": sys.executable} | {
                peer: ensure_peer_environment(peer, arguments.peers) for peer in PEERS_BY_FORMAT.get(name, ())
            }
            seconds = dict.fromkeys(pythons, float("inf"))
            for library in list(pythons) * arguments.runs:
                run_seconds = measure_reader(pythons[library], library, name, directory, boxes)
                seconds[library] = min(seconds[library], run_seconds)
            own_seconds = seconds.pop("synth")
            peers = [f"{peer} {value:.2f} ({value / own_seconds:.1f}×)" for peer, value in seconds.items()]
            print(f"{name:<13} synth {own_seconds:.2f}  {'  '.join(peers)}", flush=True)


if __name__ == "__main__":
    main()
