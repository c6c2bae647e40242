import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from synth.core.dataset import compute_rare_mask
from synth.reduction import select
from synth.reduction.quotas import compute_proportional_quotas, compute_rare_first_quotas

category_sizes = st.lists(st.integers(1, 200), min_size=1, max_size=7).map(np.array)


@given(category_sizes, st.data())
def test_quotas_sum_to_budget_and_are_between_one_and_category_size(sizes, data):
    budget = data.draw(st.integers(len(sizes), int(sizes.sum())))
    for quotas in (
        compute_proportional_quotas(sizes, budget),
        compute_rare_first_quotas(sizes, budget, compute_rare_mask(sizes)),
    ):
        assert quotas.sum() == budget
        assert ((quotas >= 1) & (quotas <= sizes)).all()


@given(category_sizes, st.floats(0.1, 1))
def test_proportional_quotas_are_within_one_row_of_exact(sizes, keep):
    sizes = sizes + 20
    budget = round(keep * sizes.sum())
    assert (abs(compute_proportional_quotas(sizes, budget) - sizes * budget / sizes.sum()) < 1).all()


@given(category_sizes, st.data())
def test_rare_quotas_are_at_least_proportional(sizes, data):
    budget = data.draw(st.integers(len(sizes), int(sizes.sum())))
    rare = np.array([data.draw(st.booleans()) for _ in sizes])
    assert (compute_rare_first_quotas(sizes, budget, rare) >= compute_proportional_quotas(sizes, budget))[
        rare
    ].all()


def count_selected_rows(sizes, **settings):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return np.bincount(labels[select(labels[:, None], labels, method="srs", **settings).rows]).tolist()


def test_rare_categories_are_kept_first():
    assert count_selected_rows([300, 80, 20]) == [63, 17, 20]
    assert count_selected_rows([80, 20]) == [5, 20]
    assert count_selected_rows([300, 80, 20], proportional=True) == [75, 20, 5]
    assert count_selected_rows([300, 60, 40], rare=[1]) == [25, 60, 15]


def test_common_category_gets_a_quarter_of_the_rare_quota():
    assert count_selected_rows([1000, 200, 200, 200, 200], count=425) == [25, 100, 100, 100, 100]


def test_small_rare_categories_do_not_reduce_a_large_rare_quota():
    assert count_selected_rows([12, 160, 16, 12], rare=[1, 2, 3]) == [3, 40, 4, 3]
