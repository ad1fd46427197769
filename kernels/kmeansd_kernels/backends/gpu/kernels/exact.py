"""Distances by direct float64 differences. They decide every label that a filter leaves ambiguous.

`metric` is a `Metric.code`. Under Manhattan distance, a `sq_dist` is the sum of absolute differences.
"""

import triton
import triton.language as tl

from kmeansd_kernels import metric as metrics
from kmeansd_kernels.backends.gpu.kernels.access import (
    SHORTLIST_SIZE,
    DeviceMatrix,
    Labelling,
    RowList,
    Shortlists,
    append_rows,
    load_listed_rows,
    load_points,
    load_weights,
    relabel,
)
from kmeansd_kernels.native import distances

MANHATTAN, EUCLIDEAN = tl.constexpr(metrics.MANHATTAN), tl.constexpr(metrics.EUCLIDEAN)
MIN_FUSED_WIDTH = tl.constexpr(distances.MIN_FUSED_WIDTH)
ORDER_MATTERS = tl.constexpr(distances.ORDER_MATTERS)


@triton.jit
def raise_to_norm(difference: tl.tensor, metric: tl.tensor) -> tl.tensor:
    return tl.where(metric != MANHATTAN, difference * difference, tl.abs(difference))


@triton.jit
def take_root(sq_dist: tl.tensor, metric: tl.tensor) -> tl.tensor:
    return tl.where(metric != MANHATTAN, tl.sqrt(sq_dist), sq_dist)


@triton.jit
def measure_pairs(
    points: DeviceMatrix, row: tl.tensor, valid: tl.tensor, centers: tl.tensor, center: tl.tensor, metric: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Return the squared distance from each row to the one centre that is given for it."""
    sq_dists = tl.zeros((row.shape[0], COLUMNS), tl.float64)
    starts = centers + center[:, None].to(tl.int64) * points.n_features
    for first in range(0, points.n_features, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        c = tl.load(starts + column, valid[:, None] & (column < points.n_features), 0.0)
        sq_dists += raise_to_norm(load_points(points, row[:, None], column, valid[:, None]) - c, metric)
    return tl.sum(sq_dists, 1)


@triton.jit
def measure_all_pairs(
    points: DeviceMatrix, row: tl.tensor, valid: tl.tensor, by_column: tl.tensor, center: tl.tensor, k: tl.tensor,
    metric: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """Return the squared distance from every row to every centre, rounded as on the CPU.

    `by_column` holds the centres as (n_features, k).
    """
    sq_dists = tl.zeros((row.shape[0], center.shape[0]), tl.float64)
    c = by_column + center
    for column in range(points.n_features):
        x = load_points(points, row, column, valid)
        difference = x[:, None] - tl.load(c, center < k, 0.0)[None, :]
        if (metric != MANHATTAN) & (points.n_features >= MIN_FUSED_WIDTH):
            sq_dists = tl.fma(difference, difference, sq_dists)
        else:
            sq_dists += raise_to_norm(difference, metric)
        c += k
    return tl.where(center[None, :] < k, sq_dists, float("inf"))


@triton.jit
def measure_assigned(
    points: DeviceMatrix, centers: tl.tensor, labels: tl.tensor, labelled: tl.tensor, metric: tl.tensor,
    sq_dists: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Write each row's squared distance to its centre or, unless `labelled`, to the first centre."""
    for start in range(tl.program_id(0) * ROWS, points.n_rows, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)
        valid = row < points.n_rows
        center = tl.load(labels + row, valid & (labelled != 0), 0)
        tl.store(sq_dists + row, measure_pairs(points, row, valid, centers, center, metric, COLUMNS), valid)


@triton.jit
def sum_candidate_costs(
    points: DeviceMatrix, by_column: tl.tensor, k: tl.tensor, sq_dists: tl.tensor, metric: tl.tensor, costs: tl.tensor,
    ROWS: tl.constexpr, CENTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Write each program's share of the cost with each candidate added, into `costs`: (programs, CENTERS)."""
    center = tl.arange(0, CENTERS)
    total = tl.zeros((CENTERS,), tl.float64)
    for start in range(tl.program_id(0) * ROWS, points.n_rows, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)
        valid = row < points.n_rows
        trials = measure_all_pairs(points, row, valid, by_column, center, k, metric)
        lowered = tl.where(center[None, :] < k, tl.minimum(trials, tl.load(sq_dists + row, valid, 0.0)[:, None]), 0.0)
        total += tl.sum(lowered * load_weights(points, row, valid)[:, None], 0)
    tl.store(costs + tl.program_id(0) * CENTERS + center, total)


@triton.jit
def recheck_shortlists(
    points: DeviceMatrix, ambiguous: RowList, shortlists: Shortlists, centers: tl.tensor, labelling: Labelling,
    to_scan: RowList, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Label each ambiguous row with the nearest centre on its shortlist. Overflows and near ties go to the scan."""
    n_rows = tl.load(ambiguous.length)
    for start in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        row, valid = load_listed_rows(ambiguous, start + tl.arange(0, ROWS), n_rows)
        length = tl.load(shortlists.lengths + row, valid, 0)
        length = tl.where(length > SHORTLIST_SIZE, 0, length)
        best = tl.full((ROWS,), float("inf"), tl.float64)
        second = best
        label = tl.zeros((ROWS,), tl.int32)
        for index in range(tl.max(length)):
            listed = index < length
            center = tl.load(shortlists.centers + row.to(tl.int64) * SHORTLIST_SIZE + index, listed, 0)
            sq_dist = measure_pairs(points, row, listed, centers, center, EUCLIDEAN, COLUMNS)
            sq_dist = tl.where(listed, sq_dist, float("inf"))
            label = tl.where(sq_dist < best, center, label)
            second = tl.minimum(second, tl.maximum(best, sq_dist))
            best = tl.minimum(best, sq_dist)
        clear = second > best * tl.full((), ORDER_MATTERS, tl.float64)
        relabel(labelling, row, label, clear)
        append_rows(to_scan, row, valid & ~clear)


@triton.jit
def scan_centers(
    points: DeviceMatrix, to_scan: RowList, by_column: tl.tensor, k: tl.tensor, metric: tl.tensor, scale: tl.tensor,
    labelling: Labelling, ROWS: tl.constexpr, CENTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Label each listed row by its distance to every centre, and set its slack."""
    n_rows = tl.load(to_scan.length)
    lane = tl.arange(0, CENTERS)
    for start in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        row, valid = load_listed_rows(to_scan, start + tl.arange(0, ROWS), n_rows)
        best = tl.full((ROWS,), float("inf"), tl.float64)
        second = best
        label = tl.zeros((ROWS,), tl.int32)
        for first in range(0, k, CENTERS):
            sq_dists = measure_all_pairs(points, row, valid, by_column, first + lane, k, metric)
            least, nearest = tl.min(sq_dists, 1, return_indices=True)
            runner_up = tl.min(tl.where(lane[None, :] == nearest[:, None], float("inf"), sq_dists), 1)
            label = tl.where(least < best, first + nearest, label)
            second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
            best = tl.minimum(best, least)
        slack = (take_root(second, metric) * (1 - 2**-20) - take_root(best, metric)) * scale
        relabel(labelling, row, label, valid)
        tl.store(labelling.slacks + row, tl.minimum(slack, 1e30).to(tl.float32), valid)
        tl.store(labelling.tied + tl.zeros((ROWS,), tl.int32), 1, valid & (second == best))
