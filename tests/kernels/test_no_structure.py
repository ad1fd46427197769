"""k=auto answers 1 for noise, and only for noise."""

import itertools

import numpy as np
import pytest

from kmeansd_kernels.control import Control
from tests.kernels.matrices import fit


def customers(rng):
    """A tight middle segment and four looser corners, so that each column alone looks bell-shaped."""
    centers = np.repeat([[55, 50], [26, 20], [26, 80], [87, 18], [87, 82]], [80, 22, 22, 38, 38], axis=0)
    spreads = np.repeat([[8.5, 6.5], [7.5, 11], [7.5, 10], [13, 9], [13, 9]], [80, 22, 22, 38, 38], axis=0)
    return rng.normal(centers, spreads)


def lattice(rng, sides, columns, rows_each=15, apart=8):
    centers = np.zeros((np.prod(sides), columns))
    centers[:, : len(sides)] = list(np.ndindex(*sides))
    return rng.normal(np.repeat(centers * apart, rows_each, axis=0))


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_five_segments_are_found_where_no_single_column_shows_them(scale):
    rng = np.random.default_rng(0)
    values = customers(rng)
    result = fit(values, scale=scale)
    assert (len(result.sizes), result.warnings) == (5, [])
    found = [len(fit(rng.permutation(values)[:160], scale=scale).sizes) for _ in range(20)]
    assert found.count(5) >= 18


def test_a_few_small_blobs_are_not_noise():
    rng = np.random.default_rng(0)
    for sides, columns, _ in itertools.product([(2,), (3,), (5,), (2, 2), (4, 5)], [2, 3, 10], range(3)):
        assert len(fit(lattice(rng, sides, columns, apart=7)).sizes) > 1, (sides, columns)


@pytest.mark.parametrize(("sides", "columns"), [((50,), 1), ((7, 7), 2)])
def test_many_small_blobs_at_even_steps_are_counted(sides, columns):
    assert len(fit(lattice(np.random.default_rng(0), sides, columns, apart=10)).sizes) == np.prod(sides)


@pytest.mark.parametrize("sides", [(400,), (70, 70)])
def test_more_blobs_than_are_searched_for_are_not_noise(sides):
    assert len(fit(lattice(np.random.default_rng(0), sides, len(sides))).sizes) > 1


@pytest.mark.parametrize("draw", ["standard_normal", "random"])
@pytest.mark.parametrize("kind", ["plain", "stretched", "correlated", "weighted", "cosine"])
def test_nine_in_ten_samples_of_noise_are_one_cluster(draw, kind):
    rng, found = np.random.default_rng(0), []
    for rows, columns in [*itertools.product([150, 600], [2, 3, 10, 40]), (1000, 2), (1000, 3)]:
        values = getattr(rng, draw)((rows, columns))
        if kind == "stretched":
            values *= rng.lognormal(size=columns)
        if kind == "correlated":
            values = values @ rng.normal(size=(columns, columns))
        weights = rng.exponential(size=rows) if kind == "weighted" else None
        found.append(len(fit(values, weights, metric="cosine" if kind == "cosine" else "euclidean").sizes))
    assert found.count(1) >= 9


@pytest.mark.parametrize("shape", [(20, 500), (2000, 100), (50_000, 2)])
def test_wide_or_long_uniform_noise_is_one_cluster(shape):
    assert len(fit(np.random.default_rng(0).random(shape)).sizes) == 1


def test_rows_are_not_called_noise_when_there_is_no_time_to_compare():
    result = fit(np.random.default_rng(0).normal(size=(500, 3)), control=Control(1e-9))
    assert not any("no cluster structure" in warning for warning in result.warnings)


@pytest.mark.parametrize(("rows", "columns", "spread"), [(2000, 2, 10), (2000, 40, 10), (500, 5, 3)])
def test_noise_in_whole_numbers_is_one_cluster(rows, columns, spread):
    for seed in range(3):
        assert len(fit(np.random.default_rng(seed).normal(50, spread, (rows, columns)).round()).sizes) == 1


@pytest.mark.parametrize(("blobs", "apart"), [(2, 6), (20, 5)])
def test_small_blobs_close_together_are_never_noise(blobs, apart):
    for seed in range(50):
        assert len(fit(lattice(np.random.default_rng([seed, blobs, 2]), (blobs,), 2, apart=apart)).sizes) > 1, seed
