"""Passes over a matrix whose values are on a GPU, in plain CuPy. Each stands in for a CPU kernel of `native/`.

Only their results leave the card, which must be the current one.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.metric import EUCLIDEAN, MANHATTAN

CHUNK_VALUES = 1 << 23  # in one temporary array: 64 MiB


def find_ranges(points: DenseMatrix, control: Control) -> tuple[Floats, Floats]:
    """Return each column's low and high. A column with NaN or infinity has a high of infinity."""
    xp = _get_xp(points)
    low, high = xp.full(points.n_features, np.inf), xp.full(points.n_features, -np.inf)
    for _, chunk in _scale_chunks(points, control):
        chunk = xp.where(xp.isfinite(chunk), chunk, np.inf)
        low, high = xp.minimum(low, chunk.min(axis=0)), xp.maximum(high, chunk.max(axis=0))
    return low.get(), high.get()


def summarize_columns(points: DenseMatrix, control: Control) -> Floats:
    """Return the lows, highs, sums and sums of squares of the rows of positive weight. Sums are about the origin."""
    xp = _get_xp(points)
    origin, summary = xp.asarray(points.origin), xp.zeros((4, points.n_features))
    summary[0], summary[1] = np.inf, -np.inf
    for run, chunk in _scale_chunks(points, control):
        weights = _upload_weights(points, run)[:, None]
        shifted = chunk - origin
        summary[0] = xp.minimum(summary[0], xp.where(weights > 0, chunk, np.inf).min(axis=0))
        summary[1] = xp.maximum(summary[1], xp.where(weights > 0, chunk, -np.inf).max(axis=0))
        summary[2] += (shifted * weights).sum(axis=0)
        summary[3] += (shifted * shifted * weights).sum(axis=0)
    on_host: Floats = summary.get()
    return on_host


def measure_lengths(points: DenseMatrix, control: Control) -> Floats:
    sq_lengths: Floats = np.concatenate(
        [(chunk * chunk).sum(axis=1).get() for _, chunk in _scale_chunks(points, control)]
    )
    return np.sqrt(sq_lengths, out=sq_lengths)


def project_rows(points: DenseMatrix, direction: Floats, control: Control) -> Floats:
    on_card = _get_xp(points).asarray(direction)
    return np.concatenate([(chunk * on_card).sum(axis=1).get() for _, chunk in _scale_chunks(points, control)])


def sum_by_label(points: DenseMatrix, labels: Labels, origins: Floats, control: Control) -> tuple[Floats, Floats]:
    """Return each cluster's weighted sum about its origin, and its weight."""
    xp, k = _get_xp(points), len(origins)
    sums, on_card = xp.zeros(origins.shape), xp.asarray(origins)
    for run, chunk in _scale_chunks(points, control, k):
        own = xp.asarray(labels[run])
        # A product sums in a fixed order, which atomic scatter-adds do not.
        sums += ((xp.arange(k)[:, None] == own[None, :]) * _upload_weights(points, run)) @ (chunk - on_card[own])
    return sums.get(), np.bincount(labels, points.weights, k).astype(np.float64)


def measure_by_label(points: DenseMatrix, labels: Labels, centers: Floats, metric: int, control: Control) -> Floats:
    xp = _get_xp(points)
    on_card, chunks = xp.asarray(centers), _scale_chunks(points, control)
    return np.concatenate(
        [_measure(xp, chunk - on_card[xp.asarray(labels[run])], metric).get() for run, chunk in chunks]
    )


def measure_all(points: DenseMatrix, centers: Floats, metric: int, in_float32: bool, control: Control) -> Numbers:
    """Return (rows, k) distances."""
    distances = np.empty((points.n_rows, len(centers)), np.float32 if in_float32 else np.float64)
    for run, measured in _measure_chunks(points, centers, metric, control):
        distances[run] = measured.astype(distances.dtype, copy=False).get()
    return distances


def find_nearest(points: DenseMatrix, centers: Floats, m: int, metric: int, control: Control) -> tuple[Labels, Floats]:
    """Return each row's m nearest centres, nearest first, and their distances. Ties go to the lowest index."""
    labels, distances = np.empty((points.n_rows, m), np.int32), np.empty((points.n_rows, m))
    for run, measured in _measure_chunks(points, centers, metric, control):
        nearest = measured.argsort(axis=1, kind="stable")[:, :m].astype(np.int32)
        labels[run], distances[run] = nearest.get(), _get_xp(points).take_along_axis(measured, nearest, 1).get()
    return labels, distances


def count_outside(values: DeviceValues, low: Floats, high: Floats, control: Control) -> tuple[Indices, Indices]:
    """Count each column's values that are NaN or out of its range. Return the first such row too, or the row count."""
    xp, (n_rows, n_features) = values.xp, values.shape
    lowest, highest = xp.asarray(low), xp.asarray(high)
    counts, firsts = xp.zeros(n_features, np.int64), xp.full(n_features, n_rows, np.int64)
    for run, chunk in _read_chunks(values, control):
        is_outside = ~((chunk >= lowest) & (chunk <= highest))
        counts += is_outside.sum(axis=0)
        firsts = xp.minimum(firsts, xp.where(is_outside.any(axis=0), is_outside.argmax(axis=0) + run.start, n_rows))
    return counts.get(), firsts.get()


def _get_xp(points: DenseMatrix) -> ModuleType:
    assert isinstance(points.values, DeviceValues)
    return points.values.xp


def _read_chunks(values: DeviceValues, control: Control, values_per_row: int = 0) -> Iterator[tuple[slice, Any]]:
    """Yield runs of rows as float64. `values_per_row` is the width of the caller's temporary arrays."""
    step = max(CHUNK_VALUES // max(values.shape[1], values_per_row), 1)
    for start in range(0, len(values), step):
        control.check()
        run = slice(start, min(start + step, len(values)))
        yield run, values.select(run).convert(np.float64)


def _scale_chunks(points: DenseMatrix, control: Control, values_per_row: int = 0) -> Iterator[tuple[slice, Any]]:
    assert isinstance(points.values, DeviceValues)
    xp = points.values.xp
    offset, gain = xp.asarray(points.offset), xp.asarray(points.gain)
    for run, chunk in _read_chunks(points.values, control, values_per_row):
        scaled = (chunk - offset) * gain
        yield run, scaled if points.row_gain is None else scaled * xp.asarray(points.row_gain[run, None])


def _upload_weights(points: DenseMatrix, run: slice) -> Any:
    xp = _get_xp(points)
    return xp.ones(run.stop - run.start) if points.weights is None else xp.asarray(points.weights[run])


def _measure_chunks(points: DenseMatrix, centers: Floats, metric: int, control: Control) -> Iterator[tuple[slice, Any]]:
    xp = _get_xp(points)
    on_card = xp.asarray(centers)
    for run, chunk in _scale_chunks(points, control, centers.size):
        yield run, _measure(xp, chunk[:, None, :] - on_card, metric)


def _measure(xp: ModuleType, differences: Any, metric: int) -> Any:
    """Between unit vectors, 1 - cos is half the squared distance."""
    if metric == MANHATTAN:
        return xp.abs(differences).sum(axis=-1)
    sq_dists = (differences * differences).sum(axis=-1)
    return xp.sqrt(sq_dists) if metric == EUCLIDEAN else sq_dists * 0.5
