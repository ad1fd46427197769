"""Rows in several arrays give the answers of one array."""

import numpy as np
import pytest

from kmeansd_kernels import engine
from kmeansd_kernels.config import Config
from kmeansd_kernels.data.segmented import SegmentedArray

CONFIGS = [
    *(Config(k=5, algorithm=name, max_iter=4) for name in ("auto", "batch", "sampled", "online", "medoids")),
    Config(k=5, algorithm="medians", metric="manhattan", max_iter=3),
    Config(k=40, metric="cosine", scale="standard", metrics=True, max_iter=3),
    Config(k=260, max_iter=2),
    Config(k_max=4),
]


def split(values, gap, rng):
    """Cut at random, and after each of the first rows. Whatever is read past a segment's end is NaN or 255."""
    segments = []
    for rows in np.split(values, np.unique([1, 2, *rng.integers(1, len(values), 9), len(values) - 1])):
        memory = np.full((len(rows) + 8, gap + values.shape[1]), 255 if values.dtype == "u1" else np.nan, values.dtype)
        memory[: len(rows)] = 7
        memory[: len(rows), gap:] = rows
        segments.append(memory[: len(rows), gap:])
    return SegmentedArray(segments)


@pytest.mark.parametrize(
    ("shape", "dtype", "gap"),
    [((300, 1), "f8", 0), ((40_000, 3), "f4", 1), ((6000, 37), "u1", 4), ((900, 260), "f2", 0)],
)
def test_every_algorithm_gives_the_answer_of_one_array(shape, dtype, gap):
    rng = np.random.default_rng(0)
    values = (rng.random(shape) * 100 + rng.integers(1, 4, (shape[0], 1)) * 40).astype(dtype)
    segmented = split(values, gap, rng)
    for config in CONFIGS:
        whole, parts = engine.cluster(values, config), engine.cluster(segmented, config)
        np.testing.assert_array_equal(parts.labels, whole.labels, str(config))
        np.testing.assert_array_equal(parts.centroids, whole.centroids, str(config))
        labels, _ = engine.predict(segmented, whole.centers, config.metric, whole.scaling)
        np.testing.assert_array_equal(labels, whole.labels)


def test_indexing_is_numpys():
    rng = np.random.default_rng(0)
    values = rng.random((50, 3))
    segmented, rows = split(values, 1, rng), rng.integers(-50, 50, 70)
    for which in (7, -1, rows, rows[:0], rows.reshape(7, 10), values[:, 0] > 0.5, *np.s_[3:41, ::-7, 9:9], (4, 2)):
        np.testing.assert_array_equal(segmented[which], values[which], strict=True)
    np.testing.assert_array_equal(segmented[5:, [2, 0]], values[5:, [2, 0]])
    with pytest.raises(IndexError):
        segmented[50]
