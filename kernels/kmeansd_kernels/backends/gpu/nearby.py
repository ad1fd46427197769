"""`Rows.assign_nearby` and `Rows.find_neighbours` on the device.

Centres and axes may be arrays of the device, and then nothing of their size is copied to or from the host.
"""

import numpy as np

from kmeansd_kernels.arrays import Labels
from kmeansd_kernels.backends.gpu import tiles
from kmeansd_kernels.backends.gpu.assignment import MatrixContext
from kmeansd_kernels.backends.gpu.device import GpuDevice
from kmeansd_kernels.backends.gpu.kernels.access import DeviceMatrix
from kmeansd_kernels.backends.gpu.kernels.nearby import (
    CEILING,
    N_SCALAR_TOTALS,
    Candidates,
    SortedRows,
    choose_candidates,
    sum_clusters,
    sum_tiles,
)
from kmeansd_kernels.backends.gpu.kernels.neighbours import (
    GroupMinima,
    SplitCenters,
    find_group_minima,
    rank_group_minima,
)
from kmeansd_kernels.backends.nearby import NearbySearch, NearbyTotals
from kmeansd_kernels.backends.reference import DeviceArray
from kmeansd_kernels.control import Control
from kmeansd_kernels.tuning import gpu as tuning


def estimate_tile_total_bytes(n_features: int) -> int:
    """Return one row's share of its tile's totals."""
    return -(-8 * _count_totals(n_features) // tiles.NEARBY_SUMS.rows)


def assign_nearby(
    context: MatrixContext, points: DeviceMatrix, labels: DeviceArray, search: NearbySearch, control: Control
) -> NearbyTotals:
    """Change `labels` in place. The rows are sorted by label to be scored, and again to be summed."""
    control.check()
    centers = context.device.xp.asarray(search.centers, np.float64, order="C")
    margins = _choose_labels(context, points, labels, centers, search)
    control.check()
    totals = _sum_by_label(context.device, points, labels, centers, margins, search)
    if isinstance(search.centers, np.ndarray):
        totals = context.device.download(totals)
    width = points.n_features
    scalars = totals[:, 2 * width :].T.copy()
    on_host = scalars if isinstance(scalars, np.ndarray) else scalars.get()
    return NearbyTotals(totals[:, :width].copy(), totals[:, width : 2 * width].copy(), *on_host)


def find_neighbours(context: MatrixContext, centers: DeviceArray, n_neighbours: int, control: Control) -> Labels:
    device, xp, (k, n_features) = context.device, context.device.xp, centers.shape
    origin, scale = context.transform
    scaled = xp.clip((xp.asarray(centers, np.float64) - origin) * scale, -CEILING.value, CEILING.value).T.copy()
    high = scaled.astype(np.float32)
    split = SplitCenters(high, (scaled - high).astype(np.float32), k, n_features)

    n_groups = min(tuning.GROUPS_PER_NEIGHBOUR * n_neighbours, k)
    run_length = min(max(tuning.MAX_GROUP_MINIMA // n_groups, 1), k)
    scratch = [xp.empty((run_length, n_groups), dtype) for dtype in (np.float32, np.int32)]
    neighbours, finding, ranking = xp.empty((k, n_neighbours), np.int32), tiles.GROUP_MINIMA, tiles.GROUP_RANKS
    for first in range(0, k, run_length):
        control.check()
        minima = GroupMinima(scratch[0], scratch[1], first, min(run_length, k - first), n_groups)
        n_cells = minima.n_centers * n_groups
        device.launch(find_group_minima, finding, -(-n_cells // finding.centers), split, minima)
        device.launch(rank_group_minima, ranking, n_cells, minima, neighbours, n_neighbours)
    on_host: Labels = neighbours.get()
    return on_host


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
) -> DeviceArray:
    """Return a row for each cluster, with the fields of `NearbyTotals` side by side."""
    xp, tile, k, width = device.xp, tiles.NEARBY_SUMS, len(centers), _count_totals(points.n_features)
    axes, by_label = xp.asarray(search.axes, np.float64, order="C"), _sort_by_label(device, labels, k, tile)
    max_tiles = len(by_label.tile_labels)
    tile_totals, totals = xp.empty((max_tiles, width)), xp.empty((k, width))
    device.launch(sum_tiles, tile, max_tiles * tile.rows, points, by_label, centers, axes, margins, tile_totals)
    device.launch(sum_clusters, tiles.TOTALS, k * width, by_label, tile_totals, width, totals)
    return totals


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
