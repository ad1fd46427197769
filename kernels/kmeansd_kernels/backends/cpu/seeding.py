"""The passes of k-means++ seeding: each row's squared distance to its nearest centre, draws, and candidates' costs.

Once there are many centres, a candidate is the nearest for few rows. Int16 scores find those rows, and only they are
measured in float64.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends.cpu import hamerly_int16, int16
from kmeansd_kernels.backends.cpu.hamerly import LOOK_AHEAD, TILE, unpack_top_two
from kmeansd_kernels.backends.cpu.hamerly_int16 import QuantizedCenters, Tile
from kmeansd_kernels.backends.cpu.recheck import sq_dist_up_to
from kmeansd_kernels.backends.cpu.transform import TINY, Centers, Transform, choose_transform, move_centers, new_centers
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.metric import MANHATTAN
from kmeansd_kernels.native.distances import add_difference, sq_dist_to_center
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, Row, locate, read, read_row, weight_of
from kmeansd_kernels.native.selection import first_above
from kmeansd_kernels.native.simd import (
    Memory,
    bits,
    convert,
    first_bits,
    load,
    lowest_bit,
    minimum,
    pointer,
    splat,
    square_root,
    stack,
    store,
    total,
    where,
)

BLOCK = 64  # rows that share one total of costs; parts are whole blocks
_OFFSETS = np.arange(LOOK_AHEAD)


@kernel
def update_sq_dists(
    parts: Parts, reader: Reader, centers: Floats, labels: Labels, metric: int, sq_dists: Floats, block_costs: Floats
) -> None:
    """Set `sq_dists`, unless it is empty, from the labels. Given no labels, lower them for the one centre given."""
    stored, part = pointer(sq_dists, 0), first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for first in range(start, stop, BLOCK):
            cost, end = 0.0, min(first + BLOCK, stop)
            for group in range(first, end, 4):
                found = _measure_four(reader, group, end, centers, labels, metric)
                for at in range(4):
                    row, sq_dist = group + at, found[at]
                    if row < end:
                        if len(sq_dists):
                            stored[row] = sq_dist = sq_dist if len(labels) else min(sq_dist, stored[row])
                        cost += sq_dist * weight_of(reader, row)
            block_costs[first // BLOCK] = cost
        part = next_part(parts)


@inline
def _measure_four(
    reader: Reader, first: int, stop: int, centers: Floats, labels: Labels, metric: int
) -> tuple[float, float, float, float]:
    """Do `sq_dist_to_center` for four rows at once, which is a fifth quicker if they are short.

    With no labels, all go to centre 0. The last row stands in for any from `stop` on.
    """
    a, to_a = _locate_with_center(reader, first, labels)
    b, to_b = _locate_with_center(reader, min(first + 1, stop - 1), labels)
    c, to_c = _locate_with_center(reader, min(first + 2, stop - 1), labels)
    d, to_d = _locate_with_center(reader, min(first + 3, stop - 1), labels)
    of_a = of_b = of_c = of_d = splat(0.0, 8)
    for column in range(0, reader.padded, 8):
        of_a = add_difference(of_a, read(reader, a, column) - load(centers, to_a + column, 8), metric)
        of_b = add_difference(of_b, read(reader, b, column) - load(centers, to_b + column, 8), metric)
        of_c = add_difference(of_c, read(reader, c, column) - load(centers, to_c + column, 8), metric)
        of_d = add_difference(of_d, read(reader, d, column) - load(centers, to_d + column, 8), metric)
    return total(of_a), total(of_b), total(of_c), total(of_d)


@inline
def _locate_with_center(reader: Reader, row: int, labels: Labels) -> tuple[Row, int]:
    return locate(reader, row), pointer(labels, 0)[row] * reader.padded if len(labels) else 0


class SqDists(NamedTuple):
    stored: Floats  # If this is empty, each is computed from the centres and labels when it is needed.
    centers: Floats
    labels: Labels
    metric: int


@inline
def _sq_dist_of(reader: Reader, sq_dists: SqDists, row: int) -> float:
    if len(sq_dists.stored):
        return float(sq_dists.stored[row])
    return sq_dist_to_center(reader, row, sq_dists.centers, sq_dists.labels[row], sq_dists.metric)


@kernel
def look_up_sq_dists(reader: Reader, sq_dists: SqDists, indices: Indices) -> Floats:
    found = np.empty(len(indices))
    for index, row in enumerate(indices):
        found[index] = _sq_dist_of(reader, sq_dists, row)
    return found


@kernel
def draw_rows(reader: Reader, sq_dists: SqDists, running_costs: Floats, fractions: Floats) -> Indices:
    """Do `Rows.draw`, given the running total of the blocks' costs."""
    drawn = np.empty(len(fractions), np.int64)
    for index in range(len(fractions)):
        target = fractions[index] * running_costs[-1]
        block = first_above(running_costs, target)
        running = running_costs[block - 1] if block else 0.0
        for row in range(block * BLOCK, min((block + 1) * BLOCK, reader.rows)):
            cost = _sq_dist_of(reader, sq_dists, row) * weight_of(reader, row)
            running += cost
            if cost > 0:
                drawn[index] = row
                if running > target:
                    break
    return drawn


class _Evaluation(NamedTuple):
    reader: Reader
    transform: Transform
    cache: int16.QuantizedCache
    candidates: Centers
    quantized: QuantizedCenters
    metric: int
    costs: Floats  # (blocks, candidates): with that candidate added
    won: Indices  # (blocks, candidates): a bit for each row that is nearer to the candidate than to any centre


class CandidateEvaluator:
    """Finds the costs of a fixed number of candidates at a time."""

    def __init__(self, points: DenseMatrix, reader: Reader, candidates: Floats, metric: int, control: Control) -> None:
        self.n_candidates, self._control = len(candidates), control
        shape = -(-reader.rows // BLOCK), len(candidates)
        self._evaluation = _Evaluation(
            reader,
            choose_transform(points, reader, candidates),
            int16.new_cache(0 if metric == MANHATTAN else reader.rows, reader.n_features, control.resources),
            new_centers(len(candidates), reader),
            hamerly_int16.new_quantized_centers(*candidates.shape),
            metric,
            np.empty(shape),
            np.empty(shape, np.int64),
        )

    def evaluate(self, candidates: Floats, sq_dists: Floats) -> Floats:
        evaluation, n_rows, n_features = self._evaluation, len(sq_dists), candidates.shape[1]
        in_range = move_centers(evaluation.candidates, candidates, evaluation.transform, evaluation.metric)
        use_scores = in_range and evaluation.metric != MANHATTAN
        hamerly_int16.quantize_centers(evaluation.candidates, evaluation.quantized)
        cycles = n_rows * (20 + n_features * (1 if use_scores else self.n_candidates))
        n_parts = part_count(n_rows, n_features, 16)
        run_parts(_evaluate_parts, n_rows, n_parts, cycles, self._control, evaluation, use_scores, sq_dists)
        costs: Floats = np.einsum("ij->j", evaluation.costs)
        return costs

    def accept(self, center: Floats, sq_dists: Floats) -> Floats | None:
        """If this centre was among the last candidates, lower `sq_dists` for it, and return the blocks' costs."""
        evaluation = self._evaluation
        chosen = _accept(
            evaluation.reader, evaluation.candidates.exact, evaluation.won, evaluation.metric, center, sq_dists
        )
        return None if chosen < 0 else evaluation.costs[:, chosen]


@kernel
def _evaluate_parts(parts: Parts, evaluation: _Evaluation, use_scores: bool, sq_dists: Floats) -> None:
    tile, point = hamerly_int16.new_tile(evaluation.quantized), np.empty(evaluation.reader.padded)
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for first in range(start, stop, BLOCK):
            _evaluate_block(evaluation, use_scores, sq_dists, first, min(first + BLOCK, stop), tile, point)
        part = next_part(parts)


@inline
def _evaluate_block(
    evaluation: _Evaluation, use_scores: bool, sq_dists: Floats, start: int, stop: int, tile: Tile, point: Floats
) -> None:
    reader, candidates = evaluation.reader, evaluation.candidates.exact
    at = start // BLOCK * len(candidates)
    costs, won = pointer(evaluation.costs, at), pointer(evaluation.won, at)
    for candidate in range(len(candidates)):
        costs[candidate], won[candidate] = 0.0, 0
    cutoffs, unchanged_cost = stack(np.float32, TILE), 0.0
    for first in range(start, stop, TILE):
        near, scored = first_bits(stop - first) & first_bits(TILE), use_scores and first + TILE <= stop
        if scored:
            near, cost = _find_near_rows(evaluation, sq_dists, first, tile, cutoffs)
            unchanged_cost += cost
        while near:
            lane = lowest_bit(near)
            near &= near - 1
            old, weight = pointer(sq_dists, first)[lane], weight_of(reader, first + lane)
            read_row(reader, first + lane, point)
            for candidate in range(len(candidates)):
                new = old
                if not scored or pointer(tile.scores, lane)[candidate * TILE] <= cutoffs[lane]:
                    new = min(old, sq_dist_up_to(point, candidates, candidate, evaluation.metric, old))
                    won[candidate] |= int(new < old) << first + lane - start
                costs[candidate] += weight * new
    for candidate in range(len(candidates)):
        costs[candidate] += unchanged_cost


@inline
def _find_near_rows(
    evaluation: _Evaluation, sq_dists: Floats, first: int, tile: Tile, cutoffs: Memory
) -> tuple[int, float]:
    """Return a bit for each row of a tile that a candidate may win, and the cost of the rest.

    `cutoffs` gets the most that a candidate can score and still win each row.
    """
    reader, gain = evaluation.reader, evaluation.transform.gain[0]
    rows, labels = stack(np.int64, LOOK_AHEAD), stack(np.int32, TILE)
    store(rows, 0, minimum(load(_OFFSETS, 0, LOOK_AHEAD) + first, reader.rows - 1))
    hamerly_int16.load_tile(reader, evaluation.transform, evaluation.cache, rows, tile)
    best, _ = unpack_top_two(hamerly_int16.score_tile(evaluation.quantized, tile, reader.n_features), labels)
    costs = load(sq_dists, first, TILE)
    distances = square_root(convert(costs * (gain * gain), np.float32)) + TINY
    store(cutoffs, 0, int16.max_score(distances, int16.norm_of(load(tile.scales, 0, TILE)), evaluation.quantized.error))
    near = best <= load(cutoffs, 0, TILE)
    if len(reader.weights):
        costs *= load(reader.weights, first, TILE)
    return bits(near), total(where(near, 0.0, costs))


@kernel
def _accept(reader: Reader, candidates: Floats, won: Indices, metric: int, center: Floats, sq_dists: Floats) -> int:
    for candidate in range(len(candidates)):
        same = True
        for column in range(reader.n_features):
            same &= candidates[candidate, column] == center[column]
        if same:
            for block in range(len(won)):
                rows = won[block, candidate]
                while rows:
                    row = block * BLOCK + lowest_bit(rows)
                    sq_dists[row] = min(sq_dists[row], sq_dist_to_center(reader, row, candidates, candidate, metric))
                    rows &= rows - 1
            return candidate
    return -1
