"""The filter for many columns: float16 products on tensor cores, with no rows × centres matrix."""

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import PLACES, Labelling, RowList, Shortlists, append_rows, listed_rows
from kmeansd_kernels.backends.gpu.kernels.proof import judge
from kmeansd_kernels.backends.gpu.kernels.ranking import (
    PLACE_BITS,
    SCORE_BITS,
    Leaders,
    empty_ranking,
    key_of,
    least_from,
    place_of,
    ranked,
    store_leaders,
)
from kmeansd_kernels.backends.gpu.kernels.sketch import Precision, Sketch


@triton.jit
def first_cells(sketch: Sketch, row: tl.tensor, steps: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    return sketch.cells + row[:, None].to(tl.int64) * (steps * COLUMNS) + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def stepped_products(ours: tl.tensor, theirs: tl.tensor, steps: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    products = tl.zeros((ours.shape[0], theirs.shape[0]), tl.float32)
    for step in range(steps):
        products = tl.dot(tl.load(ours + step * COLUMNS), tl.trans(tl.load(theirs + step * COLUMNS)), products)
    return products


@triton.jit
def scores_from(products: tl.tensor, our_squares: tl.tensor, their_squares: tl.tensor) -> tl.tensor:
    return tl.fma(products, tl.full(products.shape, -2, tl.float32), our_squares[:, None] + their_squares[None, :])


@triton.jit
def find_leaders(
    unsettled: RowList, rows: Sketch, centers: Sketch, k: tl.tensor, steps: tl.tensor, score_bits: tl.tensor,
    leaders: Leaders, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CENTERS: tl.constexpr, ONE_STEP: tl.constexpr,
) -> None:  # fmt: skip
    """Rows that fit in one step are read once."""
    count = tl.load(unsettled.length)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        slot = start + tl.arange(0, ROWS)
        row, live = listed_rows(unsettled, slot, count)
        our_squares = tl.load(rows.squares + row)
        ours = first_cells(rows, row, steps, COLUMNS)
        if ONE_STEP:
            resident = tl.load(ours)
        ranking = empty_ranking(ROWS)
        stride = COLUMNS if ONE_STEP else steps * COLUMNS
        cells = tl.arange(0, CENTERS)[:, None] * stride + tl.arange(0, COLUMNS)[None, :]
        for first in range(0, k, CENTERS):
            theirs = centers.cells + tl.cast(first, tl.int64) * stride + cells
            if ONE_STEP:
                products = tl.dot(resident, tl.trans(tl.load(theirs)))
            else:
                products = stepped_products(ours, theirs, steps, COLUMNS)
            scores = scores_from(products, our_squares, tl.load(centers.squares + first + tl.arange(0, CENTERS)))
            ranking = ranked(ranking, scores, first, score_bits)
        store_leaders(ranking, leaders, slot, live)


@triton.jit
def judge_leaders(
    unsettled: RowList, leaders: Leaders, rows: Sketch, centers: Sketch, precision: Precision, labelling: Labelling,
    doubtful: RowList, shortlists: Shortlists, crowded: RowList, cutoffs: tl.tensor, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """A doubtful row's shortlist is its two leaders, unless it is crowded: a third centre may be within its cutoff."""
    count = tl.load(unsettled.length)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        slot = start + tl.arange(0, ROWS)
        row, live = listed_rows(unsettled, slot, count)
        label = tl.load(leaders.label + slot, live, 0)
        best, second = tl.load(leaders.best + slot, live, 0.0), tl.load(leaders.second + slot, live, 0.0)
        in_doubt, cutoff = judge(rows, centers, precision, labelling, row, live, label, best, second)
        paired = tl.load(leaders.third + slot, in_doubt, 0.0) > tl.maximum(cutoff, second)
        places = shortlists.centers + row.to(tl.int64) * PLACES
        tl.store(places, label, paired)
        tl.store(places + 1, tl.load(leaders.rival + slot, paired, 0), paired)
        tl.store(shortlists.lengths + row, tl.where(paired, 2, 0), in_doubt)
        tl.store(cutoffs + row, cutoff, in_doubt & ~paired)
        append_rows(doubtful, row, in_doubt)
        append_rows(crowded, row, in_doubt & ~paired)


@triton.jit
def draw_up_shortlists(
    crowded: RowList, rows: Sketch, centers: Sketch, k: tl.tensor, steps: tl.tensor, cutoffs: tl.tensor,
    shortlists: Shortlists, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CENTERS: tl.constexpr,
) -> None:  # fmt: skip
    """List the centres within each crowded row's cutoff. Such rows are few, so programs share out the centres too."""
    count = tl.load(crowded.length)
    tiles = tl.cdiv(k, CENTERS)
    for task in range(tl.program_id(0).to(tl.int64), tl.cdiv(count, ROWS).to(tl.int64) * tiles, tl.num_programs(0)):
        first = (task % tiles).to(tl.int32) * CENTERS
        center = first + tl.arange(0, CENTERS)
        row, live = listed_rows(crowded, (task // tiles).to(tl.int32) * ROWS + tl.arange(0, ROWS), count)
        ours, theirs = first_cells(rows, row, steps, COLUMNS), first_cells(centers, center, steps, COLUMNS)
        products = stepped_products(ours, theirs, steps, COLUMNS)
        scores = scores_from(products, tl.load(rows.squares + row), tl.load(centers.squares + center))
        keys = key_of(scores, tl.arange(0, CENTERS)[None, :], SCORE_BITS)
        cutoff = tl.load(cutoffs + row, live, 0.0).to(tl.uint32, bitcast=True) | PLACE_BITS
        found = tl.where(live, tl.sum((keys <= cutoff[:, None]).to(tl.int32), 1), 0)
        found = tl.minimum(found, k - first)  # an infinite cutoff takes in the padding
        taken = tl.where(found > 0, tl.atomic_add(shortlists.lengths + row, found, found > 0, sem="relaxed"), 0)
        wanted = tl.where(taken + found <= PLACES, found, 0)
        floor = tl.zeros((ROWS,), tl.uint32)
        for place in range(tl.max(wanted)):
            key = least_from(keys, floor)
            floor = key + 1
            target = shortlists.centers + row.to(tl.int64) * PLACES + taken + place
            tl.store(target, first + place_of(key), place < wanted)
