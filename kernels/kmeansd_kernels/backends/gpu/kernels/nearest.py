"""The filters: distance and argmin fused over sketches, with no rows × centres matrix."""

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import RowList, append_rows, listed_rows
from kmeansd_kernels.backends.gpu.kernels.sketch import Scores, Sketch

# A key is a score's bits with the centre's lane in the lowest eight, so one integer minimum finds both.
LANE_BITS = tl.constexpr(0xFF)
SCORE_BITS = tl.constexpr(0x7FFFFF00)
LAST_KEY = tl.constexpr(0x7F7FFFFF)


@triton.jit
def nearest_by_differences(
    unsettled: RowList, rows: Sketch, centers: Sketch, k: tl.tensor, labels: tl.tensor, scores: Scores,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, STRIDE: tl.constexpr,
) -> None:  # fmt: skip
    """For few columns, in float32. Each thread keeps its rows in registers while the centres pass by."""
    count = tl.load(unsettled.length)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        slot = start + tl.arange(0, ROWS)
        row, live = listed_rows(unsettled, slot, count)
        ours: tl.tuple = ()
        for column in tl.static_range(COLUMNS):
            ours += (tl.load(rows.cells + row.to(tl.int64) * STRIDE + column),)
        best = tl.full((ROWS,), 1e38, tl.float32)
        second = best
        label = tl.zeros((ROWS,), tl.int32)
        for center in tl.range(k, loop_unroll_factor=4):
            score = tl.zeros((ROWS,), tl.float32)
            for column in tl.static_range(COLUMNS):
                difference = ours[column] - tl.load(centers.cells + center * STRIDE + column)
                score = tl.fma(difference, difference, score)
            label = tl.where(score < best, center, label)
            second = tl.minimum(second, tl.maximum(best, score))
            best = tl.minimum(best, score)
        tl.store(labels + row, label, live)
        tl.store(scores.best + slot, best, live)
        tl.store(scores.second + slot, second, live)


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
def keys_from(products: tl.tensor, our_squares: tl.tensor, their_squares: tl.tensor) -> tl.tensor:
    """Dropping the sign only brings a score nearer the true squared distance."""
    score = tl.fma(products, tl.full(products.shape, -2, tl.float32), our_squares[:, None] + their_squares[None, :])
    lane = tl.arange(0, products.shape[1]).to(tl.uint32)
    return (score.to(tl.uint32, bitcast=True) & SCORE_BITS) | lane[None, :]


@triton.jit
def nearest_by_products(
    unsettled: RowList, rows: Sketch, centers: Sketch, k: tl.tensor, steps: tl.tensor, labels: tl.tensor,
    scores: Scores, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CENTERS: tl.constexpr, ONE_STEP: tl.constexpr,
) -> None:  # fmt: skip
    """For many columns, on tensor cores. Rows that fit in one step are read once."""
    count = tl.load(unsettled.length)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        slot = start + tl.arange(0, ROWS)
        row, live = listed_rows(unsettled, slot, count)
        our_squares = tl.load(rows.squares + row)
        ours = first_cells(rows, row, steps, COLUMNS)
        if ONE_STEP:
            resident = tl.load(ours)
        best = tl.full((ROWS,), LAST_KEY, tl.uint32)
        second = best
        best_tile = tl.zeros((ROWS,), tl.int32)
        for first in range(0, k, CENTERS):
            center = first + tl.arange(0, CENTERS)
            theirs = first_cells(centers, center, steps, COLUMNS)
            if ONE_STEP:
                products = tl.dot(resident, tl.trans(tl.load(theirs)))
            else:
                products = stepped_products(ours, theirs, steps, COLUMNS)
            keys = keys_from(products, our_squares, tl.load(centers.squares + center))
            least = tl.min(keys, 1)
            runner_up = tl.min(keys - (least + 1)[:, None], 1) + (least + 1)  # the least wraps round to the top
            best_tile = tl.where(least < best, first, best_tile)
            second = tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least))
            best = tl.minimum(best, least)
        tl.store(labels + row, best_tile + (best & LANE_BITS).to(tl.int32), live)
        tl.store(scores.best + slot, (best & SCORE_BITS).to(tl.float32, bitcast=True), live)
        tl.store(scores.second + slot, (second & SCORE_BITS).to(tl.float32, bitcast=True), live)


@triton.jit
def draw_up_shortlists(
    doubtful: RowList, rows: Sketch, centers: Sketch, k: tl.tensor, steps: tl.tensor, cutoffs: tl.tensor,
    shortlists: tl.tensor, lengths: tl.tensor, undecided: RowList,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, CENTERS: tl.constexpr, PLACES: tl.constexpr,
) -> None:  # fmt: skip
    """List the centres within each doubtful row's cutoff. A row with too many gets none, and is left undecided."""
    count = tl.load(doubtful.length)
    for start in range(tl.program_id(0) * ROWS, count, tl.num_programs(0) * ROWS):
        slot = start + tl.arange(0, ROWS)
        row, live = listed_rows(doubtful, slot, count)
        our_squares = tl.load(rows.squares + row)
        cutoff = tl.load(cutoffs + row, live, 0.0).to(tl.uint32, bitcast=True) | LANE_BITS
        ours = first_cells(rows, row, steps, COLUMNS)
        length = tl.zeros((ROWS,), tl.int32)
        for first in range(0, k, CENTERS):
            center = first + tl.arange(0, CENTERS)
            products = stepped_products(ours, first_cells(centers, center, steps, COLUMNS), steps, COLUMNS)
            keys = keys_from(products, our_squares, tl.load(centers.squares + center))
            found = tl.where(live, tl.sum((keys <= cutoff[:, None]).to(tl.int32), 1), 0)
            wanted = tl.where(length + found <= PLACES, found, 0)
            floor = tl.zeros((ROWS,), tl.uint32)
            for place in range(tl.max(wanted)):
                key = tl.min(keys - floor[:, None], 1) + floor  # keys already taken wrap round to the top
                floor = key + 1
                target = shortlists + slot.to(tl.int64) * PLACES + length + place
                tl.store(target, first + (key & LANE_BITS).to(tl.int32), place < wanted)
            length += found
        tl.store(lengths + slot, tl.where(length <= PLACES, length, 0), live)
        append_rows(undecided, row, length > PLACES)
