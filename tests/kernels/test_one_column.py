"""`auto` on one column returns the optimum."""

import itertools
import threading
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kmeansd
from kmeansd_kernels import engine
from kmeansd_kernels.config import Config
from kmeansd_kernels.control import Control
from kmeansd_kernels.errors import FitCancelledError
from kmeansd_kernels.tuning import one_column as tuning


def exact_inertia(groups):
    """Each group lists values with their weights. The arithmetic is rational."""
    inertia = Fraction(0)
    for group in groups:
        pairs = [(Fraction(value), Fraction(weight)) for value, weight in group if weight]
        total = sum(weight for _, weight in pairs) or 1
        mean = sum(value * weight for value, weight in pairs) / total
        inertia += sum(weight * (value - mean) ** 2 for value, weight in pairs)
    return inertia


def least_inertia(values, k, weights=None):
    """The plain dynamic programme, which tries every start for every segment."""
    order = np.argsort(values)
    values, weights = values[order] - values.mean(), np.ones(len(values)) if weights is None else weights[order]
    sums = [np.append(0, np.cumsum(weights * values**power)) for power in range(3)]
    total, first, second = (each - each[:, None] for each in sums)
    costs = np.where(total > 0, second - first**2 / np.where(total > 0, total, 1), np.inf)
    best = costs[0]
    for _ in range(k - 1):
        best = (best[:, None] + costs).min(axis=0)
    return best[-1]


VALUES = st.builds(
    lambda base, steps, unit: base + steps * unit,
    st.sampled_from([0.0, 0.0, 1.7e9, -1e12, 1e40]),
    st.integers(-20, 20),
    st.sampled_from([1.0, 1.0, 0.37]),
)
WEIGHTS = st.sampled_from([1.0, 1.0, 1.0, 0.0, 2.5, 7.0, 1e-9, 1e12])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.tuples(VALUES, WEIGHTS), min_size=2, max_size=9), st.integers(2, 6))
def test_no_division_is_better(rows, k):
    rows, k = sorted([*rows, (3.0, 1.0)]), min(k, len(rows))
    values, weights = np.array(rows).T
    labels = kmeansd.fit(values[:, None], k=k, weights=weights).labels
    found = exact_inertia(itertools.compress(rows, labels == cluster) for cluster in range(k))
    cuts = itertools.combinations(range(1, len(rows)), k - 1)
    least = min(exact_inertia(rows[a:b] for a, b in itertools.pairwise((0, *cut, None))) for cut in cuts)
    assert found <= least * (1 + Fraction(1, 10**9))


SHAPES = {
    "normal": lambda rng: rng.normal(size=900),
    "long tail": lambda rng: rng.lognormal(0, 1.5, 900),
    "groups": lambda rng: rng.normal(rng.random(30)[rng.integers(30, size=900)], 0.004),
    "even steps": lambda _: np.arange(900.0),  # Many values of k tie under one penalty.
}


@pytest.mark.parametrize("k", [2, 5, 13, 40])
@pytest.mark.parametrize("shape", SHAPES)
def test_longer_columns_match_the_plain_dynamic_programme(shape, k):
    rng = np.random.default_rng(k)
    values, weights = SHAPES[shape](rng), rng.exponential(size=900) if k % 2 else None
    result = kmeansd.fit(values[:, None], k=k, weights=weights)
    assert result.k == k
    assert result.inertia == pytest.approx(least_inertia(values, k, weights), rel=1e-8)


def test_wild_values_and_an_offset_leave_the_rest_optimal():
    values = np.random.default_rng(0).integers(10**6, size=900).astype(float)
    result = kmeansd.fit(np.append(values + 1e15, [-1e90, 1e60])[:, None], k=22)
    assert result.inertia == pytest.approx(least_inertia(values, 20), rel=1e-8)


def test_a_scaled_table_with_k_chosen_is_optimal():
    values = np.random.default_rng(0).normal(np.arange(600) % 4 * 6)
    result = kmeansd.fit({"height": values})
    assert result.k == 4
    assert result.inertia == pytest.approx(least_inertia(values / values.std(), 4))


def test_rows_are_merged_across_chunks_and_too_many_values_are_still_clustered(monkeypatch):
    monkeypatch.setattr(tuning, "CHUNK_ROWS", 100)
    values = np.random.default_rng(0).integers(300, size=900) ** 1.5
    least = least_inertia(values, 30)
    assert kmeansd.fit(values[:, None], k=30).inertia == pytest.approx(least)
    monkeypatch.setattr(tuning, "MAX_DISTINCT_VALUES", 100)
    assert least * (1 - 1e-9) < kmeansd.fit(values[:, None], k=30).inertia < least * 1.2


def test_it_stops_for_the_time_limit_and_for_cancellation():
    values = np.random.default_rng(0).normal(size=(1_000_000, 1))
    result = kmeansd.fit(values, k=9, time_limit=0.001)
    assert (result.k, result.stopped) == (9, "time_limit")
    control = Control(on_progress=lambda _: threading.Timer(0.01, control.cancel).start())
    with pytest.raises(FitCancelledError):
        engine.cluster(values, Config(k=5000), None, control)
