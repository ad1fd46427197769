"""Points as compiled code reads them: eight columns at a time, whatever their dtype.

The dtype is a run-time switch, so each kernel is compiled once and no input needs a converted copy.
Rows are found through a table of segments, so shards need no joined copy either.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from kmeansd_kernels.arrays import Floats, Indices, Numbers, plain
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.data.segmented import SegmentedArray
from kmeansd_kernels.native.jit import inline
from kmeansd_kernels.native.simd import HAS_HALF_FLOATS, Call, Vector, VectorType, operation, pointer, store
from kmeansd_kernels.native.simd import load as load_vector

DTYPES = [np.dtype(code) for code in ("f4", "f8", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8")]
DTYPES += [np.dtype("f2")] * HAS_HALF_FLOATS
FLOAT32 = 0  # its index in DTYPES
CACHE_LINE = 64  # bytes
_NO_FLOATS, _NO_INDICES = np.empty(0), np.empty(0, np.int64)
_BUCKETS_PER_SEGMENT = 8  # With this many, few rows share a bucket with an earlier segment.
_NO_END = 2**63 - 1


class Reader(NamedTuple):
    """A reader does not keep the values alive: its maker must hold the `DenseMatrix`.

    A stored row's address is its segment's base plus `row_bytes` for each row before it in the whole matrix.
    Reads of an array's last rows would pass its end, so those rows are a segment of their own, in a padded copy.
    """

    first_base: int
    first_end: int  # The rows before this one lie in the first segment, and need no lookup.
    row_bytes: int
    bucket_shift: int  # A row's bucket is its number shifted right by this.
    n_buckets: int
    segments: Indices  # for each bucket, where its first segment is listed here; then each segment's end and base
    dtype_index: int  # in DTYPES
    itemsize: int
    rows: int
    n_features: int
    padded: int  # n_features, rounded up to whole reads
    scaled: bool
    offset: Floats  # (padded,)
    gain: Floats  # (padded,); 0 in the padding, which blanks what a read takes from the next row
    row_gain: Floats  # empty means 1
    weights: Floats  # empty means 1
    picks: Indices  # if not empty, row i is the stored row picks[i]
    tails: Numbers  # the padded copies


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def padded(vector: Floats) -> Floats:
    longer = np.zeros(round_up(len(vector), 8))
    longer[: len(vector)] = vector
    return longer


def make_reader(points: DenseMatrix) -> Reader:
    values = points.values
    assert not isinstance(values, DeviceValues)
    row_bytes = points.n_features * values.itemsize if isinstance(values, np.ndarray) else values.row_bytes
    ends_and_bases, tails = _list_segments(values, row_bytes)
    if isinstance(values, np.ndarray):
        shift, buckets = points.n_rows.bit_length(), [1]
    else:
        shift = (points.n_rows // (_BUCKETS_PER_SEGMENT * len(values.segments))).bit_length()
        firsts = np.searchsorted(ends_and_bases[::2], np.arange(0, points.n_rows, 1 << shift), "right")
        buckets = (len(firsts) + 2 * firsts).tolist()
    offset, gain = padded(points.offset), padded(points.gain)
    return Reader(
        ends_and_bases[1],
        ends_and_bases[0],
        row_bytes,
        shift,
        len(buckets),
        np.array(buckets + ends_and_bases, np.int64),
        DTYPES.index(values.dtype),
        values.itemsize,
        points.n_rows,
        points.n_features,
        len(offset),
        bool(points.row_gain is not None or np.count_nonzero(offset) or np.count_nonzero(points.gain != 1)),
        offset,
        gain,
        _NO_FLOATS if points.row_gain is None else plain(points.row_gain),
        _NO_FLOATS if points.weights is None else plain(points.weights),
        _NO_INDICES,
        tails,
    )


def _list_segments(values: Numbers | SegmentedArray, row_bytes: int) -> tuple[list[int], Numbers]:
    """Return each segment's end and base in turn, and the memory that holds the copied rows."""
    arrays = (values,) if isinstance(values, np.ndarray) else values.segments
    n_copied = 7 // values.shape[1] + 1
    tail_bytes = n_copied * row_bytes + 8 * values.itemsize
    tails = np.zeros(len(arrays) * tail_bytes, np.uint8)
    ends_and_bases: list[int] = []
    start, tails_address = 0, tails.ctypes.data
    for at, array in zip(range(0, len(tails), tail_bytes), arrays, strict=True):
        tail, end = array[-n_copied:], start + len(array)
        np.ndarray(tail.shape, tail.dtype, tails, at, (row_bytes, tail.itemsize))[:] = tail
        ends_and_bases += end - len(tail), array.ctypes.data - start * row_bytes
        ends_and_bases += end, tails_address + at - (end - len(tail)) * row_bytes
        start = end
    ends_and_bases[-2] = _NO_END  # A prefetch may ask for a row past the last.
    return ends_and_bases, tails


def _load_eight(call: Call, dtype: np.dtype[Any]) -> Any:
    floats = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
    element = floats[dtype.itemsize] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)
    return call.builder.load(call.builder.inttoptr(call.values[0], ir.VectorType(element, 8).as_pointer()), align=1)


@operation(lambda address: VectorType(types.float32, 8))
def singles_at(call: Call) -> Any:
    return _load_eight(call, DTYPES[FLOAT32])


@operation(lambda address, dtype_index: VectorType(types.float64, 8))
def _doubles_at(call: Call) -> Any:
    builder, result = call.builder, call.llvm(call.result)
    widen = {"f": builder.fpext, "u": builder.uitofp, "i": builder.sitofp}
    cases = [builder.append_basic_block() for _ in DTYPES]
    done = builder.append_basic_block()
    switch = builder.switch(call.values[1], cases[FLOAT32])
    builder.position_at_end(done)
    doubles = builder.phi(result)
    for index, case in enumerate(cases):
        switch.add_case(index, case)
        builder.position_at_end(case)
        doubles.add_incoming(widen[DTYPES[index].kind](_load_eight(call, DTYPES[index]), result), case)
        builder.branch(done)
    # These weights make LLVM test for the usual dtypes before it uses a jump table.
    switch.set_weights([1, 1000, 300, 30] + [1] * (len(DTYPES) - 3))
    builder.position_at_end(done)
    return doubles


@operation(lambda address: types.void)
def prefetch(call: Call) -> None:
    address = call.builder.inttoptr(call.values[0], cgutils.voidptr_t)
    read, keep_in_cache, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
    call.intrinsic("llvm.prefetch.p0", ir.VoidType(), address, read, keep_in_cache, data)


@inline
def stored_row(reader: Reader, row: int) -> int:
    return pointer(reader.picks, 0)[row] if len(reader.picks) else row


@inline
def weight_of(reader: Reader, row: int) -> float:
    return pointer(reader.weights, 0)[stored_row(reader, row)] if len(reader.weights) else 1.0


class Row(NamedTuple):
    address: int
    gain: float


@inline
def segment_base(reader: Reader, stored: int) -> int:
    if stored < reader.first_end:
        return reader.first_base
    segments = pointer(reader.segments, 0)
    at = segments[min(stored >> reader.bucket_shift, reader.n_buckets - 1)]
    while stored >= segments[at]:
        at += 2
    return segments[at + 1]  # type: ignore[no-any-return]


@inline
def locate(reader: Reader, row: int) -> Row:
    stored = stored_row(reader, row)
    gain = pointer(reader.row_gain, 0)[stored] if len(reader.row_gain) else 1.0
    return Row(segment_base(reader, stored) + stored * reader.row_bytes, gain)


@inline
def prefetch_row(reader: Reader, row: int) -> None:
    """Prefetch the start of a row, from which the CPU reads on by itself."""
    address = locate(reader, row).address
    for byte in range(0, min(reader.n_features * reader.itemsize + CACHE_LINE - 1, 8 * CACHE_LINE), CACHE_LINE):
        prefetch(address + byte)


@inline
def read_unmasked(reader: Reader, row: Row, column: int) -> Vector:
    """Return eight columns of a point; lanes past the last hold other rows' values."""
    values = _doubles_at(row.address + column * reader.itemsize, reader.dtype_index)
    if not reader.scaled:
        return values
    return (values - load_vector(reader.offset, column, 8)) * load_vector(reader.gain, column, 8) * row.gain


@inline
def read(reader: Reader, row: Row, column: int) -> Vector:
    """Return eight columns of a point; lanes past the last are 0."""
    values = read_unmasked(reader, row, column)
    return values if reader.scaled else values * load_vector(reader.gain, column, 8)


@inline
def read_row(reader: Reader, row: int, point: Floats) -> None:
    located = locate(reader, row)
    for column in range(0, reader.padded, 8):
        store(point, column, read(reader, located, column))
