"""k=auto gives one answer for one set of rows, and says when that answer is doubtful."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_iris, load_wine
from sklearn.preprocessing import scale

from tests.kernels.matrices import fit


def skewed(rows, columns=5, seed=0):
    """Correlated columns with long tails, and no clusters that stand apart, as in a table of customers."""
    rng = np.random.default_rng(seed)
    mixing = rng.random((columns, columns)) ** 3
    return scale(rng.gamma(2, size=(rows, columns)) @ mixing)


def describe(result):
    return len(result.sizes), [each for each in result.warnings if "toss-up" in each]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "values", [skewed(300), skewed(14_000, 3), skewed(1000, 200), scale(load_diabetes().data)], ids=len
)
def test_the_seed_and_the_order_of_the_rows_change_nothing(values, weighted):
    weights = np.arange(len(values)) % 3 + 1.0 if weighted else np.ones(len(values))
    first = fit(values, weights, scale="standard")
    for seed in range(1, 4):
        order = np.random.default_rng(seed).permutation(len(values))
        other = fit(values[order], weights[order], seed=seed, scale="standard")
        assert describe(other) == describe(first)
        assert [each.inertia for each in other.k_scores] == pytest.approx([each.inertia for each in first.k_scores])


@pytest.mark.parametrize("values", [skewed(200, 2), skewed(600, 3, seed=1), skewed(400).round()], ids=len)
def test_a_k_max_above_the_answer_changes_nothing(values):
    k = len(fit(values).sizes)
    for k_max in (k, k + 1, 10, 40, 90):
        result = fit(values, k_max=k_max)
        assert (len(result.sizes), result.k_scores[-1].k) == (k, k_max)


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_three_kinds_are_found_in_nearly_every_subsample(load):
    values, rng = scale(load().data), np.random.default_rng(0)
    result = fit(values)
    assert (len(result.sizes), result.warnings) == (3, [])
    assert [len(fit(rng.permutation(values)[: len(values) * 9 // 10]).sizes) for _ in range(8)].count(3) >= 7


@pytest.mark.parametrize("k", [4, 6, 8])
def test_overlapping_clusters_are_counted(k):
    values = np.random.default_rng(0).normal(np.repeat(np.eye(k) * 2.6, 250, axis=0))
    assert len(fit(values).sizes) == k


def test_a_toss_up_names_the_other_candidates():
    result = fit(skewed(500, 8))
    assert "toss-up" in result.warnings[0]
    rivals = [int(word) for word in result.warnings[0].split(" may ")[0].replace(",", "").split() if word.isdigit()]
    assert rivals
    assert len(result.sizes) not in rivals


def test_unsteady_segments_are_named_unasked():
    values = np.random.default_rng(0).gamma(3, size=(300, 20))
    result, asked = fit(values, k_min=3), fit(values, k_min=3, stability=True)
    assert (result.stability, result.warnings) == (None, asked.warnings)
    assert "unsteady" in result.warnings[-1]
    assert str(asked.stability.argmin()) in result.warnings[-1].split("unsteady")[0]
