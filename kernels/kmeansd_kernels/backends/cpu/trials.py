"""Prices candidates for the next centre.

Once there are many centres, a candidate lowers the gaps of few rows. The middle filter's scores find those rows, and
only they are measured in float64.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.cpu.exact import sq_dist_below
from kmeansd_kernels.backends.cpu.frame import TINY, Centers, Frame, frame_for, move_centers, new_centers
from kmeansd_kernels.backends.cpu.gaps import BLOCK, sq_dist_to
from kmeansd_kernels.backends.cpu.kept import Kept, new_kept
from kmeansd_kernels.backends.cpu.leads import LOOK_AHEAD, TILE, two_nearest
from kmeansd_kernels.backends.cpu.passes import first_bits
from kmeansd_kernels.backends.cpu.quantized import length_of, score_above
from kmeansd_kernels.backends.cpu.scores import Rivals, Tile, load_tile, new_rivals, new_tile, score_tile, set_rivals
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.parallel import Parts, first_part, next_part, part_count, rows_of_part, run_parts
from kmeansd_kernels.native.reader import Reader, read_row, weight_of
from kmeansd_kernels.native.simd import (
    Memory,
    bits,
    convert,
    load,
    lowest_bit,
    minimum,
    pointer,
    square_root,
    stack,
    store,
    total,
    where,
)

_AHEAD = np.arange(LOOK_AHEAD)


class _Trial(NamedTuple):
    reader: Reader
    frame: Frame
    kept: Kept
    candidates: Centers
    rivals: Rivals
    norm: int
    costs: Floats  # (blocks, candidates): with that candidate added
    lowered: Indices  # (blocks, candidates): a bit for each row whose gap it lowers


class Trials:
    """For a fixed number of candidates at a time."""

    def __init__(self, points: DenseMatrix, reader: Reader, candidates: Floats, norm: int, control: Control) -> None:
        self.count, self._control = len(candidates), control
        frame, kept = frame_for(points, reader, candidates), new_kept(reader.rows * (norm == 2), reader.n_features)
        costs = np.empty((-(-reader.rows // BLOCK), self.count))
        centers, rivals = new_centers(self.count, reader), new_rivals(*candidates.shape)
        self._trial = _Trial(reader, frame, kept, centers, rivals, norm, costs, np.empty(costs.shape, np.int64))

    def costs(self, candidates: Floats, sq_dists: Floats) -> Floats:
        trial, (rows, n_features) = self._trial, (self._trial.reader.rows, self._trial.reader.n_features)
        filtering = move_centers(trial.candidates, candidates, trial.frame, trial.norm) and trial.norm == 2
        set_rivals(trial.rivals, trial.candidates)
        cycles = rows * (20 + n_features * (1 if filtering else self.count))
        run_parts(_try_parts, rows, part_count(rows, n_features, 16), cycles, self._control, trial, filtering, sq_dists)
        summed: Floats = np.einsum("ij->j", trial.costs)
        return summed

    def accept(self, center: Floats, sq_dists: Floats) -> Floats | None:
        """If it was among the last candidates, lower the gaps for it, and return the blocks' costs."""
        trial = self._trial
        chosen = _accept(trial.reader, trial.candidates.exact, trial.lowered, trial.norm, center, sq_dists)
        return None if chosen < 0 else trial.costs[:, chosen]


@kernel
def _try_parts(parts: Parts, trial: _Trial, filtering: bool, sq_dists: Floats) -> None:
    tile, point = new_tile(trial.rivals), np.empty(trial.reader.padded)
    part = first_part(parts)
    while part >= 0:
        start, stop = rows_of_part(parts, part)
        for first in range(start, stop, BLOCK):
            _try_block(trial, filtering, sq_dists, first, min(first + BLOCK, stop), tile, point)
        part = next_part(parts)


@inline
def _try_block(
    trial: _Trial, filtering: bool, sq_dists: Floats, start: int, stop: int, tile: Tile, point: Floats
) -> None:
    reader, count, cuts, untouched = trial.reader, trial.costs.shape[1], stack(np.float32, TILE), 0.0
    costs, lowered = pointer(trial.costs, start // BLOCK * count), pointer(trial.lowered, start // BLOCK * count)
    for candidate in range(count):
        costs[candidate], lowered[candidate] = 0.0, 0
    for first in range(start, stop, TILE):
        near, scored = first_bits(stop - first) & first_bits(TILE), filtering and first + TILE <= stop
        if scored:
            near, cost = _near_rows(trial, sq_dists, first, tile, cuts)
            untouched += cost
        while near:
            lane, near = lowest_bit(near), near & near - 1
            sq_dist, weight = pointer(sq_dists, first)[lane], weight_of(reader, first + lane)
            read_row(reader, first + lane, point)
            for candidate in range(count):
                least = sq_dist
                if not scored or pointer(tile.scores, lane)[candidate * TILE] <= cuts[lane]:
                    least = min(sq_dist, sq_dist_below(point, trial.candidates.exact, candidate, trial.norm, sq_dist))
                    lowered[candidate] |= int(least < sq_dist) << first + lane - start
                costs[candidate] += weight * least
    for candidate in range(count):
        costs[candidate] += untouched


@inline
def _near_rows(trial: _Trial, sq_dists: Floats, first: int, tile: Tile, cuts: Memory) -> tuple[int, float]:
    """A bit for each row whose gap a candidate may lower, and the cost of the rest. `cuts` gets the scores to beat."""
    reader, gain, rows, labels = trial.reader, trial.frame.gain[0], stack(np.int64, LOOK_AHEAD), stack(np.int32, TILE)
    store(rows, 0, minimum(load(_AHEAD, 0, LOOK_AHEAD) + first, reader.rows - 1))
    load_tile(reader, trial.frame, trial.kept, rows, tile)
    best, _ = two_nearest(score_tile(trial.rivals, tile, reader.n_features), labels)
    costs = load(sq_dists, first, TILE)
    distances = square_root(convert(costs * (gain * gain), np.float32)) + TINY
    store(cuts, 0, score_above(distances, length_of(load(tile.facts, 0, TILE)), trial.rivals.error))
    near = best <= load(cuts, 0, TILE)
    if len(reader.weights):
        costs *= load(reader.weights, first, TILE)
    return bits(near), total(where(near, 0.0, costs))


@kernel
def _accept(reader: Reader, candidates: Floats, lowered: Indices, norm: int, center: Floats, sq_dists: Floats) -> int:
    for candidate in range(len(candidates)):
        same = True
        for column in range(reader.n_features):
            same &= candidates[candidate, column] == center[column]
        if same:
            for block in range(len(lowered)):
                rows = lowered[block, candidate]
                while rows:
                    row, rows = block * BLOCK + lowest_bit(rows), rows & rows - 1
                    sq_dists[row] = min(sq_dists[row], sq_dist_to(reader, row, candidates, candidate, norm))
            return candidate
    return -1
