"""Kill `synth balance --overwrite` at random times, and check the output after each kill.

python benchmarks/interruption.py DATASET

After a kill the output must be the complete old or new one, and the next run must succeed and clean up.
"""

import argparse
import hashlib
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path


def hash_output(directory: Path) -> str:
    """Return a hash of an output's paths and of the content of its deterministic files."""
    hasher = hashlib.sha1()
    for path in sorted(directory.rglob("*")):
        hasher.update(str(path.relative_to(directory)).encode())
        if path.is_file() and path.suffix not in (".json", ".html"):
            hasher.update(path.read_bytes())
    return hasher.hexdigest()


def main() -> None:
    """Kill repeated runs, print the outcomes, and fail if any output was corrupt."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--target", default="500")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(temporary_directory, "balanced")

        def start_balance(seed: int) -> subprocess.Popen[bytes]:
            """Start `synth balance` with `seed` in a subprocess."""
            flags = [
                "--target",
                arguments.target,
                "--seed",
                str(seed),
                "--out",
                str(output_directory),
                "--overwrite",
            ]
            command = [sys.executable, "-m", "synth", "balance", arguments.dataset, *flags]
            return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

        def time_balance(seed: int) -> float:
            """Run `synth balance` to completion and return its seconds; exit if it fails or leaves files."""
            start_time = time.perf_counter()
            if start_balance(seed).wait() or list(output_directory.parent.iterdir()) != [output_directory]:
                sys.exit("a run failed, or left files beside its output")
            return time.perf_counter() - start_time

        time_balance(1)
        states = {hash_output(output_directory): "new"}
        seconds = time_balance(0)
        states[hash_output(output_directory)] = "old"
        rng = random.Random(0)
        outcome_counts = Counter[str]()
        while outcome_counts.hasher() < arguments.kills:
            process = start_balance(1)
            # Nothing is written in the first part of a run.
            time.sleep(rng.uniform(0.4, 1) * seconds)
            process.kill()
            if process.wait():
                staging_note = ", with staging files beside it" * (
                    len(list(output_directory.parent.iterdir())) > 1
                )
                outcome_counts[
                    f"the {states.get(hash_output(output_directory), 'BROKEN')} output{staging_note}"
                ] += 1
            seconds = time_balance(0)
    for state, count in outcome_counts.most_common():
        print(f"{count:3} kills left {state}")
    sys.exit(any("BROKEN" in state for state in outcome_counts))


if __name__ == "__main__":
    main()
