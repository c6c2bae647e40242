import random

import pytest
import xxhash

from synth.core.files import BLOCK_SIZE, compute_checksum, copy_file, read_file_record, write_file


@pytest.mark.parametrize("size", [0, 1, BLOCK_SIZE, BLOCK_SIZE + 1, 3 * BLOCK_SIZE])
def test_copies_and_checksums_cover_every_byte(tmp_path, size):
    content = random.Random(0).randbytes(size)
    (tmp_path / "source").write_bytes(content)
    (tmp_path / "copy").write_bytes(b"previous content")
    copy_file(str(tmp_path / "source"), str(tmp_path / "copy"))
    assert (tmp_path / "copy").read_bytes() == content
    assert compute_checksum(str(tmp_path / "copy")) == xxhash.xxh3_128_hexdigest(content)


def test_file_record_holds_size_mtime_and_checksum(tmp_path):
    path = tmp_path / "labels.txt"
    write_file(str(path), b"content")
    record = read_file_record(str(path))
    assert record.size == 7
    assert record.mtime_ns == path.stat().st_mtime_ns
    assert record.checksum == xxhash.xxh3_128_hexdigest(b"content")
