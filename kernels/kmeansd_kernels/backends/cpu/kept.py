"""The rows' quantized form, which is kept as far as memory allows: a pass then reads half the bytes, or fewer."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Labels, Singles
from kmeansd_kernels.backends.cpu.frame import Frame, read_framed
from kmeansd_kernels.backends.cpu.quantized import CHUNK, quantize
from kmeansd_kernels.backends.cpu.room import affordable
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.reader import Reader, locate, prefetch, round_up
from kmeansd_kernels.native.simd import Memory, Single, address_of, pointer, store

KEPT_BUDGET = 384 << 20  # bytes; the rows beyond it are quantized afresh in each pass
PREFETCH_BYTES = 1536
_LINE = 64


class Kept(NamedTuple):
    """The first rows, filled in as they are needed."""

    pairs: Labels  # (rows, pairs)
    facts: Singles  # (rows, 2): what `quantize` returned, and 0 until then


def kept_bytes(rows: int, n_features: int) -> int:
    return min(rows * _row_bytes(n_features), affordable(KEPT_BUDGET))


def _row_bytes(n_features: int) -> int:
    return 2 * round_up(n_features, CHUNK) + 8


def new_kept(rows: int, n_features: int) -> Kept:
    rows, pairs = kept_bytes(rows, n_features) // _row_bytes(n_features), round_up(n_features, CHUNK) // 2
    space = np.empty(rows * pairs + _LINE // 4, np.int32)
    aligned = space[-space.ctypes.data % _LINE // 4 :][: rows * pairs]
    return Kept(aligned.reshape(rows, pairs), np.zeros((rows, 2), np.float32))


def kept_by_pass(reader: Reader, seen: bool) -> Iterator[Kept]:
    """Rows that may be seen only once are not worth keeping."""
    if not seen:
        yield new_kept(0, reader.n_features)
    yield from itertools.repeat(new_kept(reader.rows, reader.n_features))


@inline
def quantized_row(
    reader: Reader, frame: Frame, kept: Kept, rows: Memory, values: Singles, spare: Memory
) -> tuple[int, Single, Single]:
    """The address of the pairs of rows[0], their scale and their square. The next 16 `rows` are the ones to come."""
    row, keeps = rows[0], rows[0] < len(kept.facts)
    pairs = pointer(kept.pairs, row * kept.pairs.shape[1]) if keeps else spare
    facts = pointer(kept.facts, 2 * row if keeps else 0)
    if keeps and facts[0] > 0:
        return address_of(pairs), facts[0], facts[1]
    located = locate(reader, row)
    coming = locate(reader, rows[min(1 + PREFETCH_BYTES // (reader.n_features * reader.itemsize), 16)]).address
    for column in range(0, reader.padded, 8):
        prefetch(coming + column * reader.itemsize)
        store(values, column, read_framed(reader, frame, located, column))
    scale, square = quantize(values, pairs)
    if keeps:
        facts[0], facts[1] = scale, square
    return address_of(pairs), scale, square


@inline
def kept_address(kept: Kept, row: int) -> int:
    """For prefetching, to which any address will do. This starts on the row's facts."""
    prefetch(address_of(pointer(kept.facts, 0)) + 8 * row)
    return int(address_of(pointer(kept.pairs, 0)) + 4 * kept.pairs.shape[1] * min(row, len(kept.facts)))
