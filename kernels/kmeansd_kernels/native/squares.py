"""Operations on eight vectors at once, held one after another in memory."""

from typing import Any

from llvmlite import ir
from numba import types

from kmeansd_kernels.native.emit import Call, VectorType, operation

_INDEX = ir.IntType(64)
# The two shuffles of each round. They are the ones that AVX does in a single instruction.
_INTERLEAVE = (0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15)
_PAIRS = (0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15)
_HALVES = (0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15)


def _load_rows(call: Call, lanes: int) -> list[Any]:
    row = ir.VectorType(call.llvm(call.types[0].dtype), lanes)
    return [call.builder.load(call.pointer(0, row, _INDEX(lanes * index)), align=1) for index in range(8)]


@operation(lambda source, at, target, start, stride: types.void)
def transpose(call: Call) -> None:
    """transpose(source, at, target, start, stride): column j of an 8 × 8 square goes to target[start + j * stride]."""
    rows = _load_rows(call, 8)
    rows = [call.shuffle(rows[at], rows[at + 1], lanes) for at in (0, 2, 4, 6) for lanes in _INTERLEAVE]
    rows = [call.shuffle(rows[at], rows[at + 2], lanes) for at in (0, 1, 4, 5) for lanes in _PAIRS]
    columns = [call.shuffle(rows[at], rows[at + 4], lanes) for lanes in _HALVES for at in range(4)]
    for index, column in enumerate(columns):
        skip = call.builder.mul(call.scalar(4, types.intp), _INDEX(index))
        call.builder.store(column, call.pointer(2, column.type, skip), align=1)


@operation(lambda source, at, lanes: VectorType(source.dtype, 8))
def row_minima(call: Call) -> Any:
    """row_minima(source, at, lanes): the least of each of eight rows of 8 or 16 lanes."""
    rows = _load_rows(call, call.types[2].literal_value)
    if rows[0].type.count == 16:
        rows = [call.lesser(call.shuffle(row, row, range(8)), call.shuffle(row, row, range(8, 16))) for row in rows]
    for shuffles in (_INTERLEAVE, _PAIRS, _HALVES):
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [call.lesser(*(call.shuffle(*pair, lanes) for lanes in shuffles)) for pair in pairs]
    return rows[0]
