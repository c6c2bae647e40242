from pathlib import Path

import numpy as np
import pytest

from synth import UsageError
from synth.core.dataset import TEST, Dataset, Images, Objects
from synth.datasets.folds import assign_folds, load_folds
from tests.learning.shapes import write_shapes


def make_dataset(counts):
    """Return a dataset without files that has (images, classes) object `counts`."""
    image, cls = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), counts.shape[1])
    images = Images.from_columns([f"{row}.jpg" for row in range(len(counts))], np.full((len(counts), 2), 64))
    return Dataset(Path(), ("a", "b", "c"), images, Objects.from_columns(image, cls, np.zeros((len(cls), 4))))


@pytest.mark.parametrize("seed", range(3))
def test_groups_stay_together_and_rare_classes_are_spread_evenly(seed):
    counts = np.random.default_rng(seed).poisson([5, 0.3, 0], (200, 3))
    counts[::20, 2] = 1
    folds = assign_folds(make_dataset(counts), np.arange(200) // 2, 5, seed)
    assert (folds[::2] == folds[1::2]).all()
    assert np.bincount(folds, counts[:, 2]).tolist() == [2] * 5
    for weights in (counts[:, 0], counts[:, 1], np.ones(200)):
        assert np.bincount(folds, weights) == pytest.approx(weights.sum() / 5, rel=0.2)


def test_copies_and_group_matches_share_a_fold(tmp_path):
    data = write_shapes(tmp_path, {"train": (20, 10, 10), "val": (2, 2, 2)})
    for kind, suffix in (("images", "jpg"), ("labels", "txt")):
        (data / kind / "val" / f"copy.{suffix}").write_bytes(
            (data / kind / "train" / f"train000.{suffix}").read_bytes()
        )
    folds = load_folds(data, {"group": r"train\d\d"}, 3, seed=0)
    test_names = [{Path(path).stem for path in fold.images.path[fold.images.split == TEST]} for fold in folds]
    assert sum(map(len, test_names)) == 47
    assert any(names >= {"copy", *(f"train00{digit}" for digit in range(10))} for names in test_names)


@pytest.mark.parametrize(("fold_count", "message"), [(1, "at least 2, not 1"), (9, "than the 6 found")])
def test_an_impossible_fold_count_is_rejected(tmp_path, fold_count, message):
    with pytest.raises(UsageError, match=message):
        load_folds(write_shapes(tmp_path, {"train": (1, 1, 1), "val": (1, 1, 1)}), {}, fold_count, seed=0)
