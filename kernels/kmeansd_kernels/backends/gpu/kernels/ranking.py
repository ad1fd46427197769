"""Finding each row's least scores among tensor-core results, which takes about as long as the products do.

A key is a score's bits with the centre's place in its tile in the lowest eight, so one integer minimum finds both.
Tensor cores deal a row's results out to four threads. Each ranks its own quarter, and they compare only at the end.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from kmeansd_kernels.backends.reference import DeviceArray

PLACE_BITS = tl.constexpr(0xFF)
SCORE_BITS = tl.constexpr(0x7FFFFF00)  # dropping the sign only brings a score nearer the true squared distance
LAST_KEY = tl.constexpr(0x7F7FFFFF)
QUARTERS = tl.constexpr(4)


class Leaders(NamedTuple):
    """By slot in the list of unsettled rows: the two centres of least score, and a floor under all the others."""

    label: DeviceArray
    rival: DeviceArray  # meant only where `third` is above `second`
    best: DeviceArray
    second: DeviceArray
    third: DeviceArray


@triton.jit
def key_of(score: tl.tensor, place: tl.tensor, score_bits: tl.tensor) -> tl.tensor:
    return (score.to(tl.uint32, bitcast=True) & tl.cast(score_bits, tl.uint32)) | place.to(tl.uint32)


@triton.jit
def score_of(key: tl.tensor) -> tl.tensor:
    return (key & SCORE_BITS).to(tl.float32, bitcast=True)


@triton.jit
def place_of(key: tl.tensor) -> tl.tensor:
    return (key & PLACE_BITS).to(tl.int32)


@triton.jit
def least_from(keys: tl.tensor, floor: tl.tensor) -> tl.tensor:
    """Along the last axis, the least key that is not below the floor: those that are wrap round to the top."""
    return tl.min(keys - tl.expand_dims(floor, -1), -1) + floor


@triton.jit
def empty_ranking(ROWS: tl.constexpr) -> tl.tuple:
    """For each quarter: the three least keys, and the tiles of the first two."""
    last, none = tl.full((ROWS, QUARTERS), LAST_KEY, tl.uint32), tl.zeros((ROWS, QUARTERS), tl.int32)
    return last, last, last, none, none


@triton.jit
def ranked(ranking: tl.tuple, scores: tl.tensor, tile: tl.tensor, score_bits: tl.tensor) -> tl.tuple:
    """With one more tile. `score_bits` is SCORE_BITS: as a variable, it leaves a key one instruction and not two."""
    best, second, third, best_tile, second_tile = ranking
    dealt = tl.permute(tl.reshape(scores, (scores.shape[0], scores.shape[1] // 8, QUARTERS, 2)), (0, 2, 1, 3))
    own = tl.arange(0, scores.shape[1] // QUARTERS)[None, None, :]
    keys = key_of(tl.reshape(dealt, (scores.shape[0], QUARTERS, own.shape[2])), own // 2 * 8 + own % 2, score_bits)
    least = tl.min(keys, 2)
    runner_up = least_from(keys, least + 1)
    return (
        tl.minimum(best, least),
        tl.minimum(tl.minimum(second, runner_up), tl.maximum(best, least)),
        tl.minimum(tl.minimum(third, runner_up), tl.maximum(second, least)),  # the runner-up stands in for those behind
        tl.where(least < best, tile, best_tile),
        tl.where(least < best, best_tile, tl.where(least < second, tile, second_tile)),
    )


@triton.jit
def store_leaders(ranking: tl.tuple, leaders: Leaders, slot: tl.tensor, live: tl.tensor) -> None:
    """Twice, the least of the quarters' first keys is taken, and its quarter moves up."""
    best, second, third, best_tile, second_tile = ranking
    quarter = 2 * tl.arange(0, QUARTERS).to(tl.uint32)[None, :]
    best, second = best | quarter, second | quarter
    labels, rivals = best_tile + place_of(best), second_tile + place_of(second)
    winner = tl.min(best, 1)
    won = best == winner[:, None]
    tl.store(leaders.label + slot, tl.max(tl.where(won, labels, 0), 1), live)
    tl.store(leaders.best + slot, score_of(winner), live)

    best, second, labels = tl.where(won, second, best), tl.where(won, third, second), tl.where(won, rivals, labels)
    winner = tl.min(best, 1)
    won = best == winner[:, None]
    tl.store(leaders.rival + slot, tl.max(tl.where(won, labels, 0), 1), live)
    tl.store(leaders.second + slot, score_of(winner), live)
    tl.store(leaders.third + slot, score_of(tl.min(tl.where(won, second, best), 1)), live)
