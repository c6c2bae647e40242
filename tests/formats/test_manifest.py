"""Test the manifest's writer and reader."""

import numpy as np
import pytest

from synth.core.errors import DataError
from synth.formats.manifest import read_manifest, write_manifest

ENTRY = {"file": "images/train/a.jpg", "split": "train", "kind": "original", "sources": ["a.jpg"]}


def test_entries_with_numpy_values_survive_a_round_trip(tmp_path):
    write_manifest(tmp_path, iter([ENTRY, ENTRY | {"matrix": np.eye(2)}]))
    assert read_manifest(tmp_path) == [ENTRY, ENTRY | {"matrix": [[1, 0], [0, 1]]}]


def test_an_entry_without_the_required_keys_is_reported_with_its_line(tmp_path):
    write_manifest(tmp_path, [ENTRY, {"file": "b.jpg"}])
    with pytest.raises(DataError, match=r"manifest\.jsonl:2: .* file, kind, sources, split"):
        read_manifest(tmp_path)
