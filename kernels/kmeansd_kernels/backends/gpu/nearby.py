"""`Rows.assign_nearby` on the device: the rows are sorted by label to be scored, and again to be summed."""

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.assignment import MatrixContext
from kmeansd_kernels.backends.gpu.device import GpuDevice
from kmeansd_kernels.backends.gpu.kernels.access import DeviceMatrix
from kmeansd_kernels.backends.gpu.kernels.nearby import (
    N_SCALAR_TOTALS,
    Candidates,
    SortedRows,
    choose_candidates,
    sum_clusters,
    sum_tiles,
)
from kmeansd_kernels.backends.nearby import NearbySearch, NearbyTotals
from kmeansd_kernels.backends.reference import DeviceArray
from kmeansd_kernels.control import Control


def estimate_tile_total_bytes(n_features: int) -> int:
    """Return one row's share of its tile's totals."""
    return -(-8 * _count_totals(n_features) // tiles.NEARBY_SUMS.rows)


def assign_nearby(
    context: MatrixContext, points: DeviceMatrix, labels: DeviceArray, search: NearbySearch, control: Control
) -> NearbyTotals:
    """Change `labels` in place. Nothing with an entry for each row is copied to or from the host."""
    control.check()
    centers = context.device.xp.asarray(search.centers, np.float64, order="C")
    margins = _choose_labels(context, points, labels, centers, search)
    control.check()
    totals = _sum_by_label(context.device, points, labels, centers, margins, search)
    residuals, moments, scalars = np.split(totals, [points.n_features, 2 * points.n_features], axis=1)
    return NearbyTotals(residuals.copy(), moments.copy(), *scalars.T.copy())


def _choose_labels(
    context: MatrixContext, points: DeviceMatrix, labels: DeviceArray, centers: DeviceArray, search: NearbySearch
) -> DeviceArray:
    """Relabel the rows, and return their margins."""
    device, xp, tile = context.device, context.device.xp, tiles.NEARBY_SCORES
    n_lists, width = search.candidates.shape
    candidates = Candidates(
        xp.asarray(search.candidates, np.int32, order="C"),
        xp.asarray(np.count_nonzero(search.candidates >= 0, axis=1), np.int32),
        np.float32(search.own_factor),
        width,
    )
    by_label, margins = _sort_by_label(device, labels, n_lists, tile), xp.empty(points.n_rows)
    arguments = points, by_label, centers, candidates, context.transform.scale, labels, margins
    device.launch(choose_candidates, tile, len(by_label.tile_labels) * tile.rows, *arguments)
    return margins


def _sum_by_label(
    device: GpuDevice,
    points: DeviceMatrix,
    labels: DeviceArray,
    centers: DeviceArray,
    margins: DeviceArray,
    search: NearbySearch,
) -> Floats:
    """Return a row for each cluster, with the fields of `NearbyTotals` side by side."""
    xp, tile, k, width = device.xp, tiles.NEARBY_SUMS, len(centers), _count_totals(points.n_features)
    axes, by_label = xp.asarray(search.axes, np.float64, order="C"), _sort_by_label(device, labels, k, tile)
    max_tiles = len(by_label.tile_labels)
    tile_totals, totals = xp.empty((max_tiles, width)), xp.empty((k, width))
    device.launch(sum_tiles, tile, max_tiles * tile.rows, points, by_label, centers, axes, margins, tile_totals)
    device.launch(sum_clusters, tiles.TOTALS, k * width, by_label, tile_totals, width, totals)
    return device.download(totals)


def _sort_by_label(device: GpuDevice, labels: DeviceArray, n_labels: int, tile: tiles.Tile) -> SortedRows:
    """The sort is stable, which fixes the order of the sums. Only the device learns how many tiles there are."""
    xp = device.xp
    order = xp.argsort(labels, kind="stable")
    row_starts = xp.searchsorted(labels[order], xp.arange(n_labels + 1, dtype=np.int32))
    tile_starts = xp.zeros(n_labels + 1, np.int32)
    tile_starts[1:] = xp.cumsum((row_starts[1:] - row_starts[:-1] + (tile.rows - 1)) // tile.rows)
    max_tiles = len(order) // tile.rows + min(n_labels, len(order))
    tile_labels = xp.searchsorted(tile_starts[1:], xp.arange(max_tiles, dtype=np.int32), side="right")
    rows = order.astype(np.int32)
    return SortedRows(rows, row_starts.astype(np.int32), tile_starts, tile_labels.astype(np.int32), n_labels)


def _count_totals(n_features: int) -> int:
    return 2 * n_features + int(N_SCALAR_TOTALS.value)
