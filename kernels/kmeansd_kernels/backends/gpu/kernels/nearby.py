"""The kernels of `Rows.assign_nearby`. Rows are sorted by label, so those of a tile share their candidates.

Rows and candidates are multiplied as residuals from the first candidate, in TF32. That has the digits of float16 and
the range of float32, so it is enough however far a cluster is from the others, and no row needs a scale of its own.
Sums are float64, and are added in a fixed order with no atomics: within each tile, and then over a cluster's tiles.
"""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import DeviceMatrix, load_points, load_weights
from kmeansd_kernels.backends.reference import DeviceArray

N_SCALAR_TOTALS = tl.constexpr(3)  # The fields of `NearbyTotals` that have one number for each cluster.
# Scaled residuals are clamped to this, so that their squared norms fit in float32. It understates only a distance of
# over 10¹³ times a typical row's size.
CEILING = tl.constexpr(2.0**50)
MAX_SCORE = tl.constexpr(2.0**127)
TF32_UNIT = tl.constexpr(1 << 13)  # TF32 drops the lowest 13 bits of a float32.


class SortedRows(NamedTuple):
    """Rows in order of label, cut into tiles that each have one label."""

    rows: DeviceArray
    row_starts: DeviceArray  # (n_labels + 1,): where each label begins in `rows`
    tile_starts: DeviceArray  # (n_labels + 1,): each label's first tile, and last the number of tiles
    tile_labels: DeviceArray
    n_labels: int


class Candidates(NamedTuple):
    """The part of a `NearbySearch` that chooses labels."""

    lists: DeviceArray  # (n_labels, width)
    lengths: DeviceArray  # (n_labels,)
    own_factor: np.float32
    width: int


@triton.jit
def load_tile(by_label: SortedRows, tile: tl.tensor, ROWS: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the tile's label, its rows, and which of those are valid."""
    label = tl.load(by_label.tile_labels + tile)
    first = tl.load(by_label.row_starts + label) + (tile - tl.load(by_label.tile_starts + label)) * ROWS
    slot = first + tl.arange(0, ROWS)
    valid = slot < tl.load(by_label.row_starts + label + 1)
    return label, tl.load(by_label.rows + slot, valid, 0), valid


@triton.jit
def load_centers(matrix: tl.tensor, center: tl.tensor, column: tl.tensor, n_features: tl.tensor) -> tl.tensor:
    return tl.load(matrix + center.to(tl.int64) * n_features + column, column < n_features, 0.0)


@triton.jit
def round_to_tf32(values: tl.tensor) -> tl.tensor:
    """Tensor cores would truncate, which errs twice as much, and would not match the norms."""
    bits = tl.minimum(tl.maximum(values.to(tl.float32), -CEILING), CEILING).to(tl.int32, bitcast=True)
    return ((bits + TF32_UNIT // 2) & -TF32_UNIT).to(tl.float32, bitcast=True)


@triton.jit
def measure_about(
    points: DeviceMatrix, row: tl.tensor, valid: tl.tensor, centers: tl.tensor, center: tl.tensor, origin: tl.tensor,
    scale: tl.tensor, COLUMNS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the scaled squared distance from every row to every centre, measured about the centre `origin`."""
    products = tl.zeros((row.shape[0], center.shape[0]), tl.float32)
    x_squares = tl.zeros((row.shape[0], COLUMNS), tl.float32)
    c_squares = tl.zeros((center.shape[0], COLUMNS), tl.float32)
    for first in range(0, points.n_features, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        shift = load_centers(centers, origin, column, points.n_features)
        x = round_to_tf32((load_points(points, row[:, None], column, valid[:, None]) - shift) * scale)
        c = round_to_tf32((load_centers(centers, center[:, None], column, points.n_features) - shift) * scale)
        products = tl.dot(x, tl.trans(c), products, input_precision="tf32")
        x_squares += x * x
        c_squares += c * c
    return tl.maximum(tl.sum(x_squares, 1)[:, None] + tl.sum(c_squares, 1)[None, :] - 2 * products, 0.0)


@triton.jit
def choose_candidates(
    points: DeviceMatrix, by_label: SortedRows, centers: tl.tensor, candidates: Candidates, scale: tl.tensor,
    labels: tl.tensor, margins: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CENTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Write each row's new label, and by how much its second least score exceeds the least."""
    lane = tl.arange(0, CENTERS)
    for task in range(tl.program_id(0), tl.load(by_label.tile_starts + by_label.n_labels), tl.num_programs(0)):
        label, row, valid = load_tile(by_label, task, ROWS)
        listed, length = candidates.lists + label.to(tl.int64) * candidates.width, tl.load(candidates.lengths + label)
        best = tl.full((ROWS,), float("inf"), tl.float32)
        second = best
        position = tl.zeros((ROWS,), tl.int32)
        for first in range(0, length, CENTERS):
            inside = first + lane < length
            center = tl.load(listed + first + lane, inside, 0)
            sq_dists = measure_about(points, row, valid, centers, center, tl.load(listed), scale, COLUMNS)
            scores = tl.minimum(sq_dists * tl.where(center == label, candidates.own_factor, 1.0)[None, :], MAX_SCORE)
            scores = tl.where(inside[None, :], scores, float("inf"))
            least, nearest = tl.min(scores, 1, return_indices=True)
            runner_up = tl.min(tl.where(lane[None, :] == nearest[:, None], float("inf"), scores), 1)
            position = tl.where(least < best, first + nearest, position)
            second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
            best = tl.minimum(best, least)
        tl.store(labels + row, tl.load(listed + position), valid)
        tl.store(margins + row, tl.where(length > 1, second - best, 0.0).to(tl.float64) / scale / scale, valid)


@triton.jit
def load_residuals(
    points: DeviceMatrix, row: tl.tensor, valid: tl.tensor, centers: tl.tensor, label: tl.tensor, column: tl.tensor,
) -> tl.tensor:  # fmt: skip
    center = load_centers(centers, label, column, points.n_features)
    return tl.where(valid[:, None], load_points(points, row[:, None], column, valid[:, None]) - center, 0.0)


@triton.jit
def sum_tiles(
    points: DeviceMatrix, by_label: SortedRows, centers: tl.tensor, axes: tl.tensor, margins: tl.tensor,
    tile_totals: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Write a row of `tile_totals` for each tile, with the fields of `NearbyTotals` side by side."""
    n_features = points.n_features
    for task in range(tl.program_id(0), tl.load(by_label.tile_starts + by_label.n_labels), tl.num_programs(0)):
        label, row, valid = load_tile(by_label, task, ROWS)
        weight = load_weights(points, row, valid)
        totals = tile_totals + tl.cast(task, tl.int64) * (2 * n_features + N_SCALAR_TOTALS)
        squares = tl.zeros((ROWS, COLUMNS), tl.float64)
        along_axis = squares
        for first in range(0, n_features, COLUMNS):
            column = first + tl.arange(0, COLUMNS)[None, :]
            residuals = load_residuals(points, row, valid, centers, label, column)
            squares += residuals * residuals
            along_axis += residuals * load_centers(axes, label, column, n_features)
        projection = tl.sum(along_axis, 1, keep_dims=True)
        tl.store(totals + 2 * n_features, tl.sum(weight))
        tl.store(totals + 2 * n_features + 1, tl.sum(weight * tl.sum(squares, 1)))
        tl.store(totals + 2 * n_features + 2, tl.sum(weight * tl.load(margins + row, valid, 0.0)))
        for first in range(0, n_features, COLUMNS):
            column = first + tl.arange(0, COLUMNS)[None, :]
            weighted = load_residuals(points, row, valid, centers, label, column) * weight[:, None]
            moments = tl.sum(weighted * projection, 0, keep_dims=True)
            tl.store(totals + column, tl.sum(weighted, 0, keep_dims=True), column < n_features)
            tl.store(totals + n_features + column, moments, column < n_features)


@triton.jit
def sum_clusters(
    by_label: SortedRows, tile_totals: tl.tensor, width: tl.tensor, totals: tl.tensor, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Add up each cluster's rows of `tile_totals`, into `totals`: (k, width)."""
    n_cells = tl.cast(by_label.n_labels, tl.int64) * width
    for start in range(tl.program_id(0).to(tl.int64) * ROWS, n_cells, tl.num_programs(0) * ROWS):
        cell = start + tl.arange(0, ROWS)
        valid = cell < n_cells
        first = tl.load(by_label.tile_starts + cell // width, valid, 0)
        n_tiles = tl.load(by_label.tile_starts + cell // width + 1, valid, 0) - first
        terms = tile_totals + first.to(tl.int64) * width + cell % width
        total = tl.zeros((ROWS,), tl.float64)
        for index in range(tl.max(n_tiles)):
            total += tl.load(terms, index < n_tiles, 0.0)
            terms += width
        tl.store(totals + cell, total, valid)
