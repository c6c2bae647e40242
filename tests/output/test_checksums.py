import json
import os

import pytest
import xxhash

from synth.core.files import BLOCK_SIZE
from synth.output.checksums import find_changed_files, write_checksums


@pytest.mark.parametrize("size", [4, 100, BLOCK_SIZE, BLOCK_SIZE + 1, BLOCK_SIZE + 2, BLOCK_SIZE + 3])
def test_edits_are_detected_except_in_jpegs_with_trailing_bytes(tmp_path, size):
    for name, tail in {
        "whole.jpg": b"\xff\xd9",
        "trailing.jpg": b"\xd9\x00",
        "touched.jpg": b"\xff\xd9",
    }.items():
        (tmp_path / name).write_bytes(b"\xff\xd8" + bytes(size - 4) + tail)
    write_checksums(tmp_path)
    os.utime(tmp_path / "touched.jpg", (0, 0))
    for name in ("whole.jpg", "trailing.jpg"):
        (tmp_path / name).write_bytes(b"rewritten")
    assert find_changed_files(tmp_path) == ["whole.jpg"]


def test_records_are_stored_as_json_arrays(tmp_path):
    path = tmp_path / "labels.txt"
    path.write_bytes(b"content")
    write_checksums(tmp_path)
    expected = [7, path.stat().st_mtime_ns, xxhash.xxh3_128_hexdigest(b"content")]
    assert json.loads((tmp_path / ".synth-files.json").read_bytes()) == {"files": {"labels.txt": expected}}
