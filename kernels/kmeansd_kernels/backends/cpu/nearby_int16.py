"""`Rows.assign_nearby` in int16.

The rows are sorted by label, so that those which share their candidates are scored together: a *tile* of them fills
the lanes of one SIMD vector. Rows and candidates are quantized as residuals from the first candidate, so 16 bits are
enough however far the cluster is from the others. Nothing but the labels is kept from one call to the next.

One thread adds up each cluster, in a fixed order: first the rows that stay, while they are in the cache, and in
a second round the rows that have arrived.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels, Singles, plain
from kmeansd_kernels.backends.cpu.transform import INFINITY, TINY, choose_transform
from kmeansd_kernels.backends.nearby import NearbySearch, NearbyTotals, new_totals
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.jit import allocating, inline, kernel, routine
from kmeansd_kernels.native.parallel import Parts, first_part, halted, next_part, run_parts
from kmeansd_kernels.native.reader import Reader, locate, prefetch, read, round_up, weight_of
from kmeansd_kernels.native.simd import (
    LANES,
    Memory,
    Vector,
    add_pair_products,
    as_pairs,
    convert,
    gather,
    least,
    load,
    maximum,
    minimum,
    multiply_add,
    pointer,
    splat,
    square_root,
    stack,
    store,
    total,
    transpose,
    where,
)

# Sorted rows are read out of order, so a mapped file is worked through in runs that stay in memory.
_RUN_BYTES = 1 << 28
_MAX_RUN_ROWS = 1 << 21
_QUANTIZED_NORM = np.float32(32000)  # With this norm no entry overflows 16 bits, and no dot product 32.
_ZERO = np.float32(0)
_ADDED = np.int32(-1)  # stands for the destination of a row that is in the totals already


class Job(NamedTuple):
    """Float32 values are in units that `gain` gives, which keeps their squares in range."""

    reader: Reader
    gain: float
    centers: Floats  # (k, columns); the columns are padded to a multiple of 16
    axes: Singles  # (k, columns)
    candidates: Labels
    own_factor: float
    totals: NearbyTotals


class Round(NamedTuple):
    """Rows in order of label. Below, `at` is always a position in this order."""

    choosing: bool  # The first round chooses centres, and the second only adds the rows that moved.
    rows: Indices  # (size, and LANES more to prefetch)
    starts: Indices  # (labels + 1,)
    destinations: Labels  # (size,), in the first round
    margins: Singles  # (size,): the second least score less the least


class Tile(NamedTuple):
    """One thread's rows at hand, and their candidates."""

    residuals: Singles  # (LANES, columns)
    sq_norms: Singles  # (LANES,)
    projections: Singles  # (LANES,): on the cluster's axis
    weights: Floats  # (LANES,): 0 for a row that is not to be added
    margins: Singles  # (LANES,)
    pairs: Labels  # (columns / 2, LANES): the quantized residuals, two columns to an int32
    center_pairs: Labels  # (candidates rounded up to 8, columns / 2)
    center_scales: Singles  # (candidates rounded up to 8,)
    center_sq_norms: Singles  # the same; infinite in the padding
    center_factors: Singles  # the same


def estimate_bytes(n_rows: int, n_features: int, k: int) -> int:
    """Estimate what a call takes, beyond the labels."""
    return 52 * min(n_rows, _MAX_RUN_ROWS) + 28 * k * round_up(n_features, 16)


def assign_nearby(
    points: DenseMatrix, reader: Reader, labels: Labels, search: NearbySearch, control: Control
) -> NearbyTotals:
    """Change `labels` in place."""
    k, n_features = search.centers.shape
    totals = new_totals(k, round_up(n_features, 16))
    centers, axes = np.zeros(totals.moments.shape), np.zeros(totals.moments.shape, np.float32)
    centers[:, :n_features], axes[:, :n_features] = search.centers, search.axes
    gain = float(choose_transform(points, reader, search.centers).gain[0])
    job = Job(reader, gain, centers, axes, plain(search.candidates, np.int32), float(search.own_factor), totals)
    run_rows = min(max(_RUN_BYTES // (n_features * reader.itemsize), 1), _MAX_RUN_ROWS)
    run_rows = -(-reader.rows // -(-reader.rows // run_rows))  # The runs are made even.
    for start in range(0, reader.rows, run_rows):
        _assign_run(job, labels, slice(start, start + run_rows), control)
    return totals._replace(residuals=totals.residuals[:, :n_features], moments=totals.moments[:, :n_features])


def _assign_run(job: Job, labels: Labels, run: slice, control: Control) -> None:
    def visit(current: Round, work_per_value: float) -> None:
        n_labels, cycles = len(current.starts) - 1, len(current.margins) * (30 + job.reader.n_features * work_per_value)
        run_parts(_visit_clusters, n_labels, min(n_labels, 256), cycles, control, job, current)

    rows, starts = _sort_by_label(plain(labels[run], np.int32), len(job.candidates), run.start)
    destinations, margins = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    visit(Round(True, rows, starts, destinations, margins), 1 + job.candidates.shape[1] / 32)
    if len(moved := np.flatnonzero(destinations != _ADDED)):
        labels[rows[moved]] = destinations = destinations[moved]
        order, starts = _sort_by_label(destinations, len(job.centers), 0)
        moved = moved[order]
        visit(Round(False, rows[moved], starts, destinations, margins[moved[:-LANES]]), 1)


@kernel
def _sort_by_label(labels: Labels, n_labels: int, first_row: int) -> tuple[Indices, Indices]:
    """Return `Round.rows` and `Round.starts` for the labels of the rows from `first_row` on."""
    rows, counts = np.empty(len(labels) + LANES, np.int64), np.zeros(n_labels + 2, np.int64)
    starts = pointer(counts, 0)
    for label in labels:
        starts[label + 2] += 1
    for label in range(2, n_labels + 2):
        starts[label] += starts[label - 1]
    for index, label in enumerate(labels):
        pointer(rows, 0)[starts[label + 1]] = first_row + index
        starts[label + 1] += 1
    store(rows, len(labels), splat(first_row, LANES))
    return rows, counts[:-1]


@kernel
def _visit_clusters(parts: Parts, job: Job, current: Round) -> None:
    tile, part = _new_tile(job), first_part(parts)
    while part >= 0:
        for label in range(part * parts.rows // parts.total, (part + 1) * parts.rows // parts.total):
            _visit_cluster(parts, job, current, tile, label)
        part = next_part(parts)


@allocating
def _new_tile(job: Job) -> Tile:
    n_columns, n_slots = job.centers.shape[1], -(-job.candidates.shape[1] // 8) * 8
    return Tile(
        np.zeros((LANES, n_columns), np.float32),
        np.zeros(LANES, np.float32),
        np.zeros(LANES, np.float32),
        np.zeros(LANES),
        np.zeros(LANES, np.float32),
        np.zeros((n_columns // 2, LANES), np.int32),
        np.zeros((n_slots, n_columns // 2), np.int32),
        np.zeros(n_slots, np.float32),
        np.zeros(n_slots, np.float32),
        np.zeros(n_slots, np.float32),
    )


@routine
def _visit_cluster(parts: Parts, job: Job, current: Round, tile: Tile, label: int) -> None:
    start, stop = current.starts[label], current.starts[label + 1]
    origin = job.candidates[label, 0] if current.choosing else label
    n_candidates = _quantize_candidates(job, tile, label) if current.choosing and start < stop else 0
    for at in range(start, stop, LANES):
        if halted(parts):
            return
        n_rows = min(stop - at, LANES)
        # Scoring prefetches two rows of the next tile for every eight candidates. Reading prefetches the rest.
        _read_rows(job, tile, origin, pointer(current.rows, at), n_rows, (n_candidates + 7) // 8 * 2)
        if current.choosing:
            _choose_centers(job, current, tile, label, n_candidates, at, n_rows)
        else:
            for lane in range(n_rows):
                pointer(tile.margins, 0)[lane] = pointer(current.margins, at)[lane]
        if origin == label:
            _add_rows(job, tile, label, n_rows)


@inline
def _quantize(values: Memory, at: int, gain: Vector) -> Vector:
    """Return 16 columns as 8 pairs."""
    return as_pairs(convert(load(values, at, 16) * gain, np.int32))


@inline
def _quantize_candidates(job: Job, tile: Tile, label: int) -> int:
    """Return how many there are. It uses the tile's first row as scratch space."""
    n_columns, n_candidates, origin = job.centers.shape[1], 0, job.candidates[label, 0]
    values = pointer(tile.residuals, 0)
    for slot in range(len(tile.center_scales)):
        center = job.candidates[label, slot] if slot < job.candidates.shape[1] else -1
        if center < 0:
            tile.center_sq_norms[slot], tile.center_factors[slot] = INFINITY, 1
            continue
        squares = splat(_ZERO, 16)
        for column in range(0, n_columns, 16):
            step = load(job.centers, center * n_columns + column, 16) - load(
                job.centers, origin * n_columns + column, 16
            )
            residual = convert(step * job.gain, np.float32)
            squares = multiply_add(residual, residual, squares)
            store(values, column, residual)
        sq_norm = total(squares)
        scale = max(np.sqrt(sq_norm), TINY) / _QUANTIZED_NORM
        for column in range(0, n_columns, 16):
            store(tile.center_pairs, (slot * n_columns + column) >> 1, _quantize(values, column, np.float32(1) / scale))
        tile.center_scales[slot], tile.center_sq_norms[slot] = scale, sq_norm
        tile.center_factors[slot] = job.own_factor if center == label else 1.0
        n_candidates += 1
    return n_candidates


@inline
def _read_rows(job: Job, tile: Tile, origin: int, rows: Memory, n_rows: int, first_to_prefetch: int) -> None:
    """Fill the tile with residuals from this centre. `rows` goes on with those of the next tile."""
    reader, n_columns = job.reader, job.centers.shape[1]
    center, axis = pointer(job.centers, origin * n_columns), pointer(job.axes, origin * n_columns)
    squares_by_row, products_by_row = stack(np.float32, 128), stack(np.float32, 128)
    for lane in range(n_rows):
        located, coming = (
            locate(reader, rows[lane]),
            locate(reader, rows[n_rows + min(first_to_prefetch + lane, LANES - 1)]).address,
        )
        squares = products = splat(_ZERO, 8)
        for column in range(0, reader.padded, 8):
            prefetch(coming + column * reader.itemsize)
            residual = convert((read(reader, located, column) - load(center, column, 8)) * job.gain, np.float32)
            squares = multiply_add(residual, residual, squares)
            products = multiply_add(residual, load(axis, column, 8), products)
            store(tile.residuals, lane * n_columns + column, residual)
        store(squares_by_row, 8 * lane, squares)
        store(products_by_row, 8 * lane, products)
        pointer(tile.weights, 0)[lane] = weight_of(reader, rows[lane])
    for lane in range(n_rows, LANES):
        store(squares_by_row, 8 * lane, splat(_ZERO, 8))
        store(products_by_row, 8 * lane, splat(_ZERO, 8))
        pointer(tile.weights, 0)[lane] = 0
    for lane in range(0, LANES, 8):
        store(tile.sq_norms, lane, _add_across(squares_by_row, 8 * lane))
        store(tile.projections, lane, _add_across(products_by_row, 8 * lane))


@inline
def _add_across(vectors: Memory, at: int) -> Vector:
    """Return the total of each of eight vectors."""
    columns, totals = stack(np.float32, 64), splat(_ZERO, 8)
    transpose(vectors, at, columns, 0, 8)
    for column in range(8):
        totals += load(columns, 8 * column, 8)
    return totals


@inline
def _quantize_rows(tile: Tile, n_rows: int) -> Vector:
    """Fill `tile.pairs`, and return each row's scale."""
    gains, square, n_columns = stack(np.float32, 16), stack(np.int32, 64), tile.residuals.shape[1]
    scales = maximum(square_root(load(tile.sq_norms, 0, LANES)), TINY) * (np.float32(1) / _QUANTIZED_NORM)
    store(gains, 0, scales)
    for lane in range(LANES):
        gains[lane] = np.float32(1) / gains[lane] if lane < n_rows else _ZERO
    for first in range(0, n_rows, 8):
        for column in range(0, n_columns, 16):
            for lane in range(8):
                store(
                    square,
                    8 * lane,
                    _quantize(tile.residuals, (first + lane) * n_columns + column, gains[first + lane]),
                )
            transpose(square, 0, tile.pairs, (column >> 1) * LANES + first, LANES)
    return scales


@inline
def _choose_centers(job: Job, current: Round, tile: Tile, label: int, n_candidates: int, at: int, n_rows: int) -> None:
    """Label the tile's rows, and zero the weights of those that are left for the second round."""
    factors, sq_norms = _quantize_rows(tile, n_rows) * np.float32(-2), load(tile.sq_norms, 0, LANES)
    best = second = splat(INFINITY, LANES)
    slots, products, chosen = splat(np.int32(0), LANES), stack(np.int32, 128), stack(np.int32, 16)
    for first in range(0, n_candidates, 8):
        _multiply(job.reader, tile, first, pointer(current.rows, at + n_rows + min(first >> 2, LANES - 2)), products)
        for each in range(8):
            slot = first + each
            scaled = convert(load(products, each * LANES, LANES), np.float32) * pointer(tile.center_scales, 0)[slot]
            sq_dists = multiply_add(scaled, factors, sq_norms + pointer(tile.center_sq_norms, 0)[slot])
            scores = sq_dists * pointer(tile.center_factors, 0)[slot]
            slots = where(scores < best, np.int32(slot), slots)
            best, second = minimum(scores, best), minimum(second, maximum(scores, best))
    store(tile.margins, 0, where(second < INFINITY, second - best, _ZERO))
    candidates = pointer(job.candidates, label * job.candidates.shape[1])
    stays = slots == (0 if candidates[0] == label else -1)
    store(tile.weights, 0, where(stays, load(tile.weights, 0, LANES), 0.0))
    store(chosen, 0, where(stays, _ADDED, gather(candidates, slots)))
    for lane in range(n_rows):
        pointer(current.destinations, at)[lane] = chosen[lane]
        pointer(current.margins, at)[lane] = pointer(tile.margins, 0)[lane]


@inline
def _multiply(reader: Reader, tile: Tile, first: int, coming_rows: Memory, products: Memory) -> None:
    """This is the innermost loop. Each of eight candidates has a register of products, with a lane for each row."""
    stride, coming = tile.center_pairs.shape[1], (locate(reader, coming_rows[0]), locate(reader, coming_rows[1]))
    centers = pointer(tile.center_pairs, first * stride)
    for each in range(8):
        store(products, each * LANES, splat(np.int32(0), LANES))
    for first_pair in range(0, reader.padded >> 1, 4):
        prefetch(coming[0].address + 2 * first_pair * reader.itemsize)
        prefetch(coming[1].address + 2 * first_pair * reader.itemsize)
        for pair in range(4):
            rows = load(tile.pairs, (first_pair + pair) * LANES, LANES)
            for each in range(8):
                center = splat(centers[each * stride + first_pair + pair], LANES)
                store(products, each * LANES, add_pair_products(load(products, each * LANES, LANES), rows, center))


@inline
def _add_rows(job: Job, tile: Tile, cluster: int, n_rows: int) -> None:
    """A tile is summed in float32, with its weights as shares of the largest, and then added in float64."""
    totals, unit, n_columns, weights = job.totals, 1 / job.gain, job.centers.shape[1], load(tile.weights, 0, LANES)
    heaviest = -least(0.0 - weights)
    if heaviest == 0:
        return
    totals.weights[cluster] += total(weights)
    totals.costs[cluster] += total(convert(load(tile.sq_norms, 0, LANES), np.float64) * unit * unit * weights)
    totals.removal_costs[cluster] += total(convert(load(tile.margins, 0, LANES), np.float64) * unit * unit * weights)
    shares, projected = stack(np.float32, 16), stack(np.float32, 16)
    store(shares, 0, convert(weights * (1 / heaviest), np.float32))
    store(projected, 0, load(shares, 0, LANES) * load(tile.projections, 0, LANES))
    for column in range(0, n_columns, 16):
        residuals = moments = splat(_ZERO, 16)
        for lane in range(n_rows):
            residual = load(tile.residuals, lane * n_columns + column, 16)
            residuals = multiply_add(residual, shares[lane], residuals)
            moments = multiply_add(residual, projected[lane], moments)
        at = cluster * n_columns + column
        added = convert(residuals, np.float64) * unit, convert(moments, np.float64) * unit * unit
        store(totals.residuals, at, multiply_add(added[0], heaviest, load(totals.residuals, at, 16)))
        store(totals.moments, at, multiply_add(added[1], heaviest, load(totals.moments, at, 16)))
