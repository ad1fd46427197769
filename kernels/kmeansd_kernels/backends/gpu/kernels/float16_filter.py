"""The filter for many features: float16 products on tensor cores, with no matrix of rows × centres.

Finding each row's least scores takes about as long as the products do, so it works on integer keys.
A key is a score's bits with the centre's index in its tile in the lowest eight, so one minimum finds both.
Tensor cores spread a row's results over four threads. Each ranks its own quarter, and they compare only at the end.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from kmeansd_kernels.backends.gpu.kernels.access import (
    SHORTLIST_SIZE,
    Labelling,
    RowList,
    Shortlists,
    append_rows,
    load_listed_rows,
)
from kmeansd_kernels.backends.gpu.kernels.low_precision import LowPrecisionCopy, Precision, prove_labels
from kmeansd_kernels.backends.reference import DeviceArray

INDEX_BITS = tl.constexpr(0xFF)
SCORE_BITS = tl.constexpr(0x7FFFFF00)  # Dropping the sign only brings a score nearer the true squared distance.
LAST_KEY = tl.constexpr(0x7F7FFFFF)
QUARTERS = tl.constexpr(4)


class TopTwo(NamedTuple):
    """For each slot in the list of stale rows: the two centres of least score, and a lower bound on all the others."""

    label: DeviceArray
    second_label: DeviceArray  # valid only where `third` is above `second`
    best: DeviceArray
    second: DeviceArray
    third: DeviceArray


@triton.jit
def pack_key(score: tl.tensor, index: tl.tensor, score_bits: tl.tensor) -> tl.tensor:
    return (score.to(tl.uint32, bitcast=True) & tl.cast(score_bits, tl.uint32)) | index.to(tl.uint32)


@triton.jit
def unpack_score(key: tl.tensor) -> tl.tensor:
    return (key & SCORE_BITS).to(tl.float32, bitcast=True)


@triton.jit
def unpack_index(key: tl.tensor) -> tl.tensor:
    return (key & INDEX_BITS).to(tl.int32)


@triton.jit
def find_least_from(keys: tl.tensor, floor: tl.tensor) -> tl.tensor:
    """Return the least key along the last axis that is not below `floor`. Lower keys wrap round to the top."""
    return tl.min(keys - tl.expand_dims(floor, -1), -1) + floor


@triton.jit
def start_ranking(ROWS: tl.constexpr) -> tl.tuple:
    """Return an empty ranking. For each quarter it holds the three least keys, and the tiles of the first two."""
    last, none = tl.full((ROWS, QUARTERS), LAST_KEY, tl.uint32), tl.zeros((ROWS, QUARTERS), tl.int32)
    return last, last, last, none, none


@triton.jit
def rank_tile(ranking: tl.tuple, scores: tl.tensor, tile: tl.tensor, score_bits: tl.tensor) -> tl.tuple:
    """Add a tile to the ranking. `score_bits` is SCORE_BITS: as a variable, a key takes one instruction, not two."""
    best, second, third, best_tile, second_tile = ranking
    by_thread = tl.permute(tl.reshape(scores, (scores.shape[0], scores.shape[1] // 8, QUARTERS, 2)), (0, 2, 1, 3))
    own = tl.arange(0, scores.shape[1] // QUARTERS)[None, None, :]
    keys = pack_key(
        tl.reshape(by_thread, (scores.shape[0], QUARTERS, own.shape[2])), own // 2 * 8 + own % 2, score_bits
    )
    least = tl.min(keys, 2)
    runner_up = find_least_from(keys, least + 1)
    return (
        tl.minimum(best, least),
        tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least)),
        tl.minimum(tl.minimum(third, runner_up), tl.maximum(second, least)),  # The runner-up bounds those behind it.
        tl.where(least < best, tile, best_tile),
        tl.where(least < best, best_tile, tl.where(least < second, tile, second_tile)),
    )


@triton.jit
def store_top_two(ranking: tl.tuple, top_two: TopTwo, slot: tl.tensor, valid: tl.tensor) -> None:
    """Merge the quarters: twice, take the least of their first keys, and move that quarter's other keys up."""
    best, second, third, best_tile, second_tile = ranking
    quarter = 2 * tl.arange(0, QUARTERS).to(tl.uint32)[None, :]
    best, second = best | quarter, second | quarter
    labels, second_labels = best_tile + unpack_index(best), second_tile + unpack_index(second)
    winner = tl.min(best, 1)
    won = best == winner[:, None]
    tl.store(top_two.label + slot, tl.max(tl.where(won, labels, 0), 1), valid)
    tl.store(top_two.best + slot, unpack_score(winner), valid)

    best, second, labels = (
        tl.where(won, second, best),
        tl.where(won, third, second),
        tl.where(won, second_labels, labels),
    )
    winner = tl.min(best, 1)
    won = best == winner[:, None]
    tl.store(top_two.second_label + slot, tl.max(tl.where(won, labels, 0), 1), valid)
    tl.store(top_two.second + slot, unpack_score(winner), valid)
    tl.store(top_two.third + slot, unpack_score(tl.min(tl.where(won, second, best), 1)), valid)


@triton.jit
def point_to_rows(copy: LowPrecisionCopy, row: tl.tensor, n_steps: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    return copy.data + row[:, None].to(tl.int64) * (n_steps * COLUMNS) + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def multiply_in_steps(x: tl.tensor, c: tl.tensor, n_steps: tl.tensor, COLUMNS: tl.constexpr) -> tl.tensor:
    products = tl.zeros((x.shape[0], c.shape[0]), tl.float32)
    for step in range(n_steps):
        products = tl.dot(tl.load(x + step * COLUMNS), tl.trans(tl.load(c + step * COLUMNS)), products)
    return products


@triton.jit
def score_products(products: tl.tensor, x_sq_norms: tl.tensor, c_sq_norms: tl.tensor) -> tl.tensor:
    return tl.fma(products, tl.full(products.shape, -2, tl.float32), x_sq_norms[:, None] + c_sq_norms[None, :])


@triton.jit
def find_top_two(
    stale: RowList, rows: LowPrecisionCopy, centers: LowPrecisionCopy, k: tl.tensor, n_steps: tl.tensor,
    score_bits: tl.tensor, top_two: TopTwo, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CENTERS: tl.constexpr,
    ONE_STEP: tl.constexpr,
) -> None:  # fmt: skip
    """Find the two least scores of each stale row. Rows that fit in one step of COLUMNS are read only once."""
    n_rows = tl.load(stale.length)
    for start in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        slot = start + tl.arange(0, ROWS)
        row, valid = load_listed_rows(stale, slot, n_rows)
        x_sq_norms = tl.load(rows.sq_norms + row)
        x = point_to_rows(rows, row, n_steps, COLUMNS)
        if ONE_STEP:
            resident = tl.load(x)
        ranking = start_ranking(ROWS)
        stride = COLUMNS if ONE_STEP else n_steps * COLUMNS
        offsets = tl.arange(0, CENTERS)[:, None] * stride + tl.arange(0, COLUMNS)[None, :]
        for first in range(0, k, CENTERS):
            c = centers.data + tl.cast(first, tl.int64) * stride + offsets
            if ONE_STEP:  # noqa: SIM108
                products = tl.dot(resident, tl.trans(tl.load(c)))
            else:
                products = multiply_in_steps(x, c, n_steps, COLUMNS)
            scores = score_products(products, x_sq_norms, tl.load(centers.sq_norms + first + tl.arange(0, CENTERS)))
            ranking = rank_tile(ranking, scores, first, score_bits)
        store_top_two(ranking, top_two, slot, valid)


@triton.jit
def prove_top_two(
    stale: RowList, top_two: TopTwo, rows: LowPrecisionCopy, centers: LowPrecisionCopy, precision: Precision,
    labelling: Labelling, ambiguous: RowList, shortlists: Shortlists, multiway: RowList, cutoffs: tl.tensor,
    ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """Label the rows that their top two scores prove, and list the others as ambiguous.

    Such a row's shortlist is its top two, unless a third centre may be within its cutoff: a multiway tie.
    """
    n_rows = tl.load(stale.length)
    for start in range(tl.program_id(0) * ROWS, n_rows, tl.num_programs(0) * ROWS):
        slot = start + tl.arange(0, ROWS)
        row, valid = load_listed_rows(stale, slot, n_rows)
        label = tl.load(top_two.label + slot, valid, 0)
        best, second = tl.load(top_two.best + slot, valid, 0.0), tl.load(top_two.second + slot, valid, 0.0)
        is_ambiguous, cutoff = prove_labels(rows, centers, precision, labelling, row, valid, label, best, second)
        two_way = tl.load(top_two.third + slot, is_ambiguous, 0.0) > tl.maximum(cutoff, second)
        shortlist = shortlists.centers + row.to(tl.int64) * SHORTLIST_SIZE
        tl.store(shortlist, label, two_way)
        tl.store(shortlist + 1, tl.load(top_two.second_label + slot, two_way, 0), two_way)
        tl.store(shortlists.lengths + row, tl.where(two_way, 2, 0), is_ambiguous)
        tl.store(cutoffs + row, cutoff, is_ambiguous & ~two_way)
        append_rows(ambiguous, row, is_ambiguous)
        append_rows(multiway, row, is_ambiguous & ~two_way)


@triton.jit
def build_shortlists(
    multiway: RowList, rows: LowPrecisionCopy, centers: LowPrecisionCopy, k: tl.tensor, n_steps: tl.tensor,
    cutoffs: tl.tensor, shortlists: Shortlists, ROWS: tl.constexpr, COLUMNS: tl.constexpr, CENTERS: tl.constexpr,
) -> None:  # fmt: skip
    """List the centres within the cutoff of each multiway tie. Those are few, so programs split the centres too."""
    n_rows = tl.load(multiway.length)
    tiles = tl.cdiv(k, CENTERS)
    for task in range(tl.program_id(0).to(tl.int64), tl.cdiv(n_rows, ROWS).to(tl.int64) * tiles, tl.num_programs(0)):
        first = (task % tiles).to(tl.int32) * CENTERS
        center = first + tl.arange(0, CENTERS)
        row, valid = load_listed_rows(multiway, (task // tiles).to(tl.int32) * ROWS + tl.arange(0, ROWS), n_rows)
        x, c = point_to_rows(rows, row, n_steps, COLUMNS), point_to_rows(centers, center, n_steps, COLUMNS)
        products = multiply_in_steps(x, c, n_steps, COLUMNS)
        scores = score_products(products, tl.load(rows.sq_norms + row), tl.load(centers.sq_norms + center))
        keys = pack_key(scores, tl.arange(0, CENTERS)[None, :], SCORE_BITS)
        cutoff = tl.load(cutoffs + row, valid, 0.0).to(tl.uint32, bitcast=True) | INDEX_BITS
        found = tl.where(valid, tl.sum((keys <= cutoff[:, None]).to(tl.int32), 1), 0)
        found = tl.minimum(found, k - first)  # An infinite cutoff takes in the padding.
        taken = tl.where(found > 0, tl.atomic_add(shortlists.lengths + row, found, found > 0, sem="relaxed"), 0)
        wanted = tl.where(taken + found <= SHORTLIST_SIZE, found, 0)
        floor = tl.zeros((ROWS,), tl.uint32)
        for index in range(tl.max(wanted)):
            key = find_least_from(keys, floor)
            floor = key + 1
            target = shortlists.centers + row.to(tl.int64) * SHORTLIST_SIZE + taken + index
            tl.store(target, first + unpack_index(key), index < wanted)
