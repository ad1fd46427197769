"""Gaps by direct float64 differences: the last word on every label that a filter leaves in doubt."""

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import (
    PLACES,
    DevicePoints,
    Labelling,
    RowList,
    Shortlists,
    append_rows,
    listed_rows,
    load_points,
    load_weights,
    relabel,
)
from kmeansd_kernels.native import distances

MIN_FUSED_WIDTH = tl.constexpr(distances.MIN_FUSED_WIDTH)
ORDER_MATTERS = tl.constexpr(distances.ORDER_MATTERS)


@triton.jit
def powered(difference: tl.tensor, norm: tl.tensor) -> tl.tensor:
    return tl.where(norm == 2, difference * difference, tl.abs(difference))


@triton.jit
def distance_of(sq_dist: tl.tensor, norm: tl.tensor) -> tl.tensor:
    return tl.where(norm == 2, tl.sqrt(sq_dist), sq_dist)


@triton.jit
def paired_sq_dists(
    points: DevicePoints, row: tl.tensor, live: tl.tensor, centers: tl.tensor, center: tl.tensor, norm: tl.tensor,
    COLUMNS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """From each row to a centre of its own."""
    sq_dists = tl.zeros((row.shape[0], COLUMNS), tl.float64)
    starts = centers + center[:, None].to(tl.int64) * points.n_features
    for first in range(0, points.n_features, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        theirs = tl.load(starts + column, live[:, None] & (column < points.n_features), 0.0)
        sq_dists += powered(load_points(points, row[:, None], column, live[:, None]) - theirs, norm)
    return tl.sum(sq_dists, 1)


@triton.jit
def crossed_sq_dists(
    points: DevicePoints, row: tl.tensor, live: tl.tensor, by_column: tl.tensor, center: tl.tensor, k: tl.tensor,
    norm: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """From every row to every centre, rounded as `add_deciding_step` rounds. `by_column` is (width, k)."""
    sq_dists = tl.zeros((row.shape[0], center.shape[0]), tl.float64)
    theirs = by_column + center
    for column in range(points.n_features):
        ours = load_points(points, row, column, live)
        difference = ours[:, None] - tl.load(theirs, center < k, 0.0)[None, :]
        if (norm == 2) & (points.n_features >= MIN_FUSED_WIDTH):
            sq_dists = tl.fma(difference, difference, sq_dists)
        else:
            sq_dists += powered(difference, norm)
        theirs += k
    return tl.where(center[None, :] < k, sq_dists, float("inf"))


@triton.jit
def own_sq_dists(
    points: DevicePoints, centers: tl.tensor, labels: tl.tensor, labelled: tl.tensor, norm: tl.tensor,
    sq_dists: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Each row's gap to the centre that it is labelled with, or else to the first."""
    for start in range(tl.program_id(0) * ROWS, points.length, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)
        live = row < points.length
        center = tl.load(labels + row, live & (labelled != 0), 0)
        tl.store(sq_dists + row, paired_sq_dists(points, row, live, centers, center, norm, COLUMNS), live)


@triton.jit
def candidate_costs(
    points: DevicePoints, by_column: tl.tensor, k: tl.tensor, sq_dists: tl.tensor, norm: tl.tensor, costs: tl.tensor,
    ROWS: tl.constexpr, CENTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Each program's share of the cost with each candidate added, into `costs`: (programs, CENTERS)."""
    center = tl.arange(0, CENTERS)
    total = tl.zeros((CENTERS,), tl.float64)
    for start in range(tl.program_id(0) * ROWS, points.length, tl.num_programs(0) * ROWS):
        row = start + tl.arange(0, ROWS)
        live = row < points.length
        trials = crossed_sq_dists(points, row, live, by_column, center, k, norm)
        lowered = tl.where(center[None, :] < k, tl.minimum(trials, tl.load(sq_dists + row, live, 0.0)[:, None]), 0.0)
        total += tl.sum(lowered * load_weights(points, row, live)[:, None], 0)
    tl.store(costs + tl.program_id(0) * CENTERS + center, total)


@triton.jit
def settle_shortlists(
    points: DevicePoints, doubtful: RowList, shortlists: Shortlists, centers: tl.tensor, labelling: Labelling,
    undecided: RowList, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """Label each doubtful row with the nearest centre on its shortlist, unless that overflowed or all but ties."""
    count = tl.load(doubtful.length)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        row, live = listed_rows(doubtful, start + tl.arange(0, ROWS), count)
        length = tl.load(shortlists.lengths + row, live, 0)
        length = tl.where(length > PLACES, 0, length)
        best = tl.full((ROWS,), float("inf"), tl.float64)
        second = best
        label = tl.zeros((ROWS,), tl.int32)
        for place in range(tl.max(length)):
            named = place < length
            center = tl.load(shortlists.centers + row.to(tl.int64) * PLACES + place, named, 0)
            sq_dist = tl.where(named, paired_sq_dists(points, row, named, centers, center, 2, COLUMNS), float("inf"))
            label = tl.where(sq_dist < best, center, label)
            second = tl.minimum(second, tl.maximum(best, sq_dist))
            best = tl.minimum(best, sq_dist)
        clear = second > best * tl.full((), ORDER_MATTERS, tl.float64)
        relabel(labelling, row, label, clear)
        append_rows(undecided, row, live & ~clear)


@triton.jit
def scan_centers(
    points: DevicePoints, undecided: RowList, by_column: tl.tensor, k: tl.tensor, norm: tl.tensor, scale: tl.tensor,
    labelling: Labelling, ROWS: tl.constexpr, CENTERS: tl.constexpr,
) -> None:  # fmt: skip
    """Label each undecided row by its gap to every centre, and set its margin."""
    count = tl.load(undecided.length)
    lane = tl.arange(0, CENTERS)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        row, live = listed_rows(undecided, start + tl.arange(0, ROWS), count)
        best = tl.full((ROWS,), float("inf"), tl.float64)
        second = best
        label = tl.zeros((ROWS,), tl.int32)
        for first in range(0, k, CENTERS):
            sq_dists = crossed_sq_dists(points, row, live, by_column, first + lane, k, norm)
            least, nearest = tl.min(sq_dists, 1, return_indices=True)
            runner_up = tl.min(tl.where(lane[None, :] == nearest[:, None], float("inf"), sq_dists), 1)
            label = tl.where(least < best, first + nearest, label)
            second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
            best = tl.minimum(best, least)
        margin = (distance_of(second, norm) * (1 - 2**-20) - distance_of(best, norm)) * scale
        relabel(labelling, row, label, live)
        tl.store(labelling.margins + row, tl.minimum(margin, 1e30).to(tl.float32), live)
        tl.store(labelling.tied + tl.zeros((ROWS,), tl.int32), 1, live & (second == best))
