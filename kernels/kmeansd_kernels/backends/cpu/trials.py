"""Prices candidates for the next centre.

Once there are many centres, a candidate lowers the gaps of few rows. The middle filter's scores find those rows, and
only they are measured in float64.
"""

from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.backends.cpu.exact import gap_below
from kmeansd_kernels.backends.cpu.frame import TINY, Centers, Frame, frame_for, move_centers, new_centers
from kmeansd_kernels.backends.cpu.gaps import BLOCK, gap_to
from kmeansd_kernels.backends.cpu.kept import Kept, new_kept
from kmeansd_kernels.backends.cpu.leads import LOOK_AHEAD, TILE, two_nearest
from kmeansd_kernels.backends.cpu.passes import first_bits
from kmeansd_kernels.backends.cpu.quantized import length_of, score_above
from kmeansd_kernels.backends.cpu.scores import Rivals, Tile, load_tile, new_rivals, new_tile, score_tile, set_rivals
from kmeansd_kernels.native.jit import inline, kernel
from kmeansd_kernels.native.source import Source, read_row, weight_of
from kmeansd_kernels.native.threads import Parts, first_part, next_part, part_count, run_parts, span_of
from kmeansd_kernels.native.vectors import (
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
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch

_AHEAD = np.arange(LOOK_AHEAD)


class _Trial(NamedTuple):
    source: Source
    frame: Frame
    kept: Kept
    candidates: Centers
    rivals: Rivals
    norm: int
    costs: Floats  # (blocks, candidates): with that candidate added
    lowered: Indices  # (blocks, candidates): a bit for each row whose gap it lowers


class Trials:
    """For a fixed number of candidates at a time."""

    def __init__(self, points: Points, source: Source, candidates: Floats, norm: int, watch: Watch) -> None:
        self.count, self._watch = len(candidates), watch
        frame, kept = frame_for(points, source, candidates), new_kept(source.rows * (norm == 2), source.width)
        costs = np.empty((-(-source.rows // BLOCK), self.count))
        centers, rivals = new_centers(self.count, source), new_rivals(*candidates.shape)
        self._trial = _Trial(source, frame, kept, centers, rivals, norm, costs, np.empty(costs.shape, np.int64))

    def costs(self, candidates: Floats, gaps: Floats) -> Floats:
        trial, (rows, width) = self._trial, (self._trial.source.rows, self._trial.source.width)
        filtering = move_centers(trial.candidates, candidates, trial.frame, trial.norm) and trial.norm == 2
        set_rivals(trial.rivals, trial.candidates)
        cycles = rows * (20 + width * (1 if filtering else self.count))
        run_parts(_try_parts, rows, part_count(rows, width, 16), cycles, self._watch, trial, filtering, gaps)
        summed: Floats = np.einsum("ij->j", trial.costs)
        return summed

    def accept(self, center: Floats, gaps: Floats) -> Floats | None:
        """If it was among the last candidates, lower the gaps for it, and return the blocks' costs."""
        trial = self._trial
        chosen = _accept(trial.source, trial.candidates.exact, trial.lowered, trial.norm, center, gaps)
        return None if chosen < 0 else trial.costs[:, chosen]


@kernel
def _try_parts(parts: Parts, trial: _Trial, filtering: bool, gaps: Floats) -> None:
    tile, point = new_tile(trial.rivals), np.empty(trial.source.padded)
    part = first_part(parts)
    while part >= 0:
        start, stop = span_of(parts, part)
        for first in range(start, stop, BLOCK):
            _try_block(trial, filtering, gaps, first, min(first + BLOCK, stop), tile, point)
        part = next_part(parts)


@inline
def _try_block(trial: _Trial, filtering: bool, gaps: Floats, start: int, stop: int, tile: Tile, point: Floats) -> None:
    source, count, cuts, untouched = trial.source, trial.costs.shape[1], stack(np.float32, TILE), 0.0
    costs, lowered = pointer(trial.costs, start // BLOCK * count), pointer(trial.lowered, start // BLOCK * count)
    for candidate in range(count):
        costs[candidate], lowered[candidate] = 0.0, 0
    for first in range(start, stop, TILE):
        near, scored = first_bits(stop - first) & first_bits(TILE), filtering and first + TILE <= stop
        if scored:
            near, cost = _near_rows(trial, gaps, first, tile, cuts)
            untouched += cost
        while near:
            lane, near = lowest_bit(near), near & near - 1
            gap, weight = pointer(gaps, first)[lane], weight_of(source, first + lane)
            read_row(source, first + lane, point)
            for candidate in range(count):
                least = gap
                if not scored or pointer(tile.scores, lane)[candidate * TILE] <= cuts[lane]:
                    least = min(gap, gap_below(point, trial.candidates.exact, candidate, trial.norm, gap))
                    lowered[candidate] |= int(least < gap) << first + lane - start
                costs[candidate] += weight * least
    for candidate in range(count):
        costs[candidate] += untouched


@inline
def _near_rows(trial: _Trial, gaps: Floats, first: int, tile: Tile, cuts: Memory) -> tuple[int, float]:
    """A bit for each row whose gap a candidate may lower, and the cost of the rest. `cuts` gets the scores to beat."""
    source, gain, rows, labels = trial.source, trial.frame.gain[0], stack(np.int64, LOOK_AHEAD), stack(np.int32, TILE)
    store(rows, 0, minimum(load(_AHEAD, 0, LOOK_AHEAD) + first, source.rows - 1))
    load_tile(source, trial.frame, trial.kept, rows, tile)
    best, _ = two_nearest(score_tile(trial.rivals, tile, source.width), labels)
    costs = load(gaps, first, TILE)
    distances = square_root(convert(costs * (gain * gain), np.float32)) + TINY
    store(cuts, 0, score_above(distances, length_of(load(tile.facts, 0, TILE)), trial.rivals.error))
    near = best <= load(cuts, 0, TILE)
    if len(source.weights):
        costs *= load(source.weights, first, TILE)
    return bits(near), total(where(near, 0.0, costs))


@kernel
def _accept(source: Source, candidates: Floats, lowered: Indices, norm: int, center: Floats, gaps: Floats) -> int:
    for candidate in range(len(candidates)):
        same = True
        for column in range(source.width):
            same &= candidates[candidate, column] == center[column]
        if same:
            for block in range(len(lowered)):
                rows = lowered[block, candidate]
                while rows:
                    row, rows = block * BLOCK + lowest_bit(rows), rows & rows - 1
                    gaps[row] = min(gaps[row], gap_to(source, row, candidates, candidate, norm))
            return candidate
    return -1
