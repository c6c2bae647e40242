import sys

import numpy as np
import pytest

from synth import MissingExtraError, UsageError
from synth.reduction import chunks, epsilon, priority, protodash, select
from tests.reduction import reference

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


def make_clusters(seed, sizes=(40, 22, 9), columns=5):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    noise = rng.normal(size=(len(labels), columns))
    means = 0.7 * rng.normal(size=(len(sizes), columns))
    return noise + means[labels], labels


@pytest.mark.parametrize(("seed", "columns"), [(0, 5), (1, 2), (2, 12), (3, 3)])
def test_selection_matches_reference(reduction_method, seed, columns):
    x, y = make_clusters(seed, columns=columns)
    quotas = [17, 6, 3]
    selection = select(x, y, method=reduction_method, count=dict(enumerate(quotas)), seed=seed)
    expected = getattr(reference, f"select_{reduction_method}")(x, y, quotas, np.random.default_rng(seed))
    assert selection.rows.tolist() == sorted(expected)


def test_prd_matches_nnls_where_weights_reach_zero(monkeypatch):
    deactivations = []
    deactivate = protodash._ActiveSetSolver._deactivate_prototype
    monkeypatch.setattr(
        protodash._ActiveSetSolver,
        "_deactivate_prototype",
        lambda *args: deactivations.append(deactivate(*args)),
    )
    x, y = make_clusters(5, sizes=(150,), columns=4)
    selection = select(x, y, method="prd", count=70)
    assert selection.rows[np.argsort(selection.rank)].tolist() == reference.select_prd(x, y, [70], None)
    assert len(deactivations) > 5


def test_fes_ranking_matches_reference():
    x, y = make_clusters(0, sizes=(60, 60), columns=2)
    selection = select(x, y, 1, method="fes")
    expected = reference.select_fes(x, y, [60, 60], np.random.default_rng(0))
    assert selection.rows[np.lexsort([selection.rank, y])].tolist() == expected


def test_phl_scores_match_the_boundary_matrix_reduction():
    pytest.importorskip("ripser")
    from synth.reduction.landmarks import compute_max_persistence

    x, _ = make_clusters(0, sizes=(45,), columns=3)
    x[0] += 50
    scores = compute_max_persistence(x)
    assert scores == pytest.approx(reference.compute_phl_scores(x), abs=1e-6)
    assert scores[0] == np.inf
    assert np.count_nonzero(scores) > 10


def test_nrmd_ignores_null_directions():
    x, y = make_clusters(0, columns=3)
    x = x @ np.random.default_rng(0).normal(size=(3, 15))
    selection = select(x, y, method="nrmd", count={0: 10, 1: 5, 2: 3})
    assert selection.rows.tolist() == sorted(reference.select_nrmd(x, y, [10, 5, 3], None))


def make_edge_cases():
    x, y = make_clusters(0, sizes=(30, 9, 1))
    return {
        "a class of one": (x, y),
        "duplicates": (x[np.arange(len(x)) % 4], y),
        "all rows equal": (np.ones_like(x), y),
        "all zero": (np.zeros_like(x), y),
        "rank one": (np.outer(x[:, 0], np.arange(60)).astype(np.float32), y),
        "one column": (x[:, :1], y),
        "one category": (x, np.zeros_like(y)),
        "a category each": (x[:6], np.arange(6)),
        "one row": (x[:1], y[:1]),
        "large values": (x * 1e6 + 1e9, y),
        "integers": ((x * 2).astype(np.int8), y),
    }


@pytest.mark.parametrize("case", make_edge_cases())
def test_selection_is_exact_distinct_and_deterministic(reduction_method, case):
    x, y = make_edge_cases()[case]
    before = x.copy()
    for count in {1, min(3, len(x)), (len(x) + 1) // 2, len(x)}:
        rows = select(x, y, method=reduction_method, count=count, seed=3).rows
        assert len(set(rows)) == len(rows) == count
        assert len(set(y[rows])) == min(count, len(set(y)))
        assert np.array_equal(rows, select(x, y, method=reduction_method, count=count, seed=3).rows)
    assert np.array_equal(x, before)


def test_a_quota_of_zero_keeps_none_of_that_label(reduction_method):
    x, y = make_clusters(0)
    names = np.array(["a", "b", "category"])[y]
    rows = select(x, names, method=reduction_method, count={"a": 0, "b": 4}).rows
    assert np.bincount(y[rows]).tolist() == [0, 4, 9]


def test_srs_depends_on_the_seed():
    x, y = make_clusters(0)
    assert set(select(x, y, method="srs", seed=0).rows) != set(select(x, y, method="srs", seed=1).rows)


def test_a_common_offset_does_not_change_mms():
    x, y = make_clusters(0)
    assert np.array_equal(select(x + 1e7, y).rows, select(x, y).rows)


def test_large_categories_are_chunked_with_a_note(reduction_method, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_CHUNK_ROWS", 16)
    x, y = make_clusters(0, sizes=(60, 10))
    for count in (2, 30):
        selection = select(x, y, method=reduction_method, count={0: count, 1: 3})
        assert np.bincount(y[np.unique(selection.rows)]).tolist() == [count, 3]
        has_note = any("60 rows was reduced in 4 chunks" in note for note in selection.notes)
        assert has_note == (reduction_method in {"prd", "clc", "mms", "phl"})


def test_chunks_keep_neighbours_together(monkeypatch):
    monkeypatch.setattr(chunks, "MAX_CHUNK_ROWS", 16)
    x, y = np.random.default_rng(0).permutation(64)[:, None] // 16 * np.ones(3), np.zeros(64)
    assert epsilon(x, y, select(x, y, count=4).rows) == 0


def test_priority_orders_each_category_as_the_method_does(reduction_method):
    x, y = make_clusters(0)
    priorities = priority(x, y, method=reduction_method)
    for category, size in enumerate(np.bincount(y)):
        assert np.sort(priorities[y == category]) == pytest.approx((np.arange(size) + 0.5) / size)
    quotas = [30, 16, 6]  # The first round of the methods that are not nested.
    expected = select(x, y, method=reduction_method, count=dict(enumerate(quotas))).rows
    assert sorted(reference.select_top_rows(y, quotas, lambda i: -priorities[i])) == expected.tolist()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"keep": 25}, "such as 0.25"),
        ({"keep": 0}, "above 0"),
        ({"keep": float("nan")}, "not nan"),
        ({"method": "mmx"}, "Did you mean 'mms'"),
        ({"count": 4}, "from 0 to 3"),
        ({"count": 1.5}, r"count must be int .*, not 1\.5"),
        ({"count": {"z": 1}}, "unknown label 'z'"),
        ({"rare": ["z"]}, "unknown label 'z'"),
        ({"seed": -1}, "seed"),
        ({"features": [[0], [np.nan], [1]]}, "first in row 1"),
        ({"features": [0, 1, 2]}, "shape"),
        ({"features": [["x"], ["y"], ["z"]]}, "numbers"),
        ({"labels": ["a"]}, "one for each row"),
        ({"labels": ["a", None, "b"]}, "missing"),
        ({"labels": [0, np.nan, 1]}, "missing"),
    ],
)
def test_invalid_arguments_raise_usage_error(overrides, message):
    with pytest.raises(UsageError, match=message):
        select(**{"features": [[0], [1], [2]], "labels": ["a", "a", "b"], **overrides})


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ripser", None)
    with pytest.raises(MissingExtraError, match="`reduce` extra"):
        select([[0]], [0], method="phl")
