"""Rows far from zero are clustered as they would be if they were centred."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmeansd_kernels import engine
from kmeansd_kernels.config import Config

TIMESTAMP = 1700000000123456.0
METHODS = [
    {"algorithm": "auto"},
    {"algorithm": "batch"},
    {"algorithm": "batch", "init": "partition"},
    {"algorithm": "sampled"},
    {"algorithm": "online"},
    {"algorithm": "medoids"},
]


def three_groups(rows, n_features=1, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, n_features)) + 10 * (np.arange(rows) % 3)[:, None]


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.parametrize(("rows", "n_features"), [(3000, 1), (90_000, 1), (3000, 200)])
def test_a_huge_constant_column_changes_nothing(method, rows, n_features):
    values, config = three_groups(rows, n_features), Config(k=3, metrics=rows < 10_000, **method)
    plain = engine.cluster(np.column_stack([values, np.zeros(rows)]), config)
    beside = engine.cluster(np.column_stack([values, np.full(rows, TIMESTAMP)]), config)
    assert beside.inertia == pytest.approx(plain.inertia, rel=1e-6)
    assert (beside.centroids[:, -1] == TIMESTAMP).all()
    if config.metrics:
        assert beside.metrics.calinski_harabasz == pytest.approx(plain.metrics.calinski_harabasz, rel=1e-6)


@pytest.mark.parametrize("offset", [TIMESTAMP, -1e30])
def test_k_is_found_beside_a_huge_constant_column(offset):
    fit = engine.cluster(np.column_stack([three_groups(3000), np.full(3000, offset)]), Config())
    assert (len(fit.sizes), fit.warnings) == (3, [])


@pytest.mark.parametrize("rows", [3000, 90_000])
def test_noise_plus_an_offset_converges_as_when_centred(rows):
    shifted = np.random.default_rng(1).normal(size=(rows, 2)) + 1e12
    far, near = (engine.cluster(x, Config(algorithm="batch", init=x[:8], tol=0)) for x in (shifted, shifted - 1e12))
    assert far.stopped == "labels_unchanged"
    assert far.inertia == pytest.approx(near.inertia, rel=1e-3)


@settings(max_examples=25)
@given(
    offsets=st.lists(st.sampled_from([0, 1e9, -3e12, TIMESTAMP, 1.7e18, 1e30]), min_size=1, max_size=3, unique=True),
    rows=st.sampled_from([360, 3600, 72_000]),
    algorithm=st.sampled_from(["auto", "batch", "online"]),
    weighted=st.booleans(),
    unit=st.sampled_from([1, 2.0**-70]),
)
def test_groups_at_different_offsets_each_get_their_true_means(offsets, rows, algorithm, weighted, unit):
    near, k = three_groups(rows), 3 * len(offsets)
    group = np.arange(rows) % k
    values = np.column_stack([near, np.array(offsets)[group // 3]]) * unit
    weights = np.random.default_rng(2).uniform(0.5, 2, rows) if weighted else np.ones(rows)
    start = {"k": k} if algorithm == "auto" else {"init": values[:k]}
    fit = engine.cluster(values, Config(algorithm=algorithm, tol=0, **start), weights if weighted else None)
    means = np.bincount(group, near[:, 0] * weights) / np.bincount(group, weights)
    assert fit.inertia == pytest.approx(weights @ (near[:, 0] - means[group]) ** 2 * unit**2, rel=1e-4, abs=0)
    np.testing.assert_array_equal(fit.centroids[fit.labels, 1], values[:, 1])
