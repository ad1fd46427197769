"""Helpers for a table's cells as Arrow holds them: types, blanks, samples, categories, and work in threads."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, count
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd_kernels.arrays import Indices, Numbers
from kmeansd_kernels.control import Control

_BLANK_WORDS = ("NA", "N/A", "N.A.", "#N/A", "<NA>", "NaN", "-NaN", "NaT", "null", "(null)", "nil", "missing", "\\N")
_BLANK_MARKS = ("", "-", "--", "\u2013", "\u2014", "?", ".", "..", "...")
_LETTER_CASES = (str, str.lower, str.upper, str.title)
_BLANK_TEXT = {recase(word) for word in _BLANK_WORDS for recase in _LETTER_CASES}.union(_BLANK_MARKS)
_BLANK_NUMBER = _BLANK_TEXT | {"none", "None", "NONE"}  # In a column of words, "None" is an answer.
_BLANK_NUMBER_ARRAY, _BLANK_TEXT_ARRAY = pa.array(sorted(_BLANK_NUMBER)), pa.array(sorted(_BLANK_TEXT))

NO_CONTROL = Control()
NO_TEXT = pa.scalar(None, pa.string())
PIECE_ROWS = 2**18
_TEXT_TYPES = frozenset(dtype.id for dtype in (pa.string(), pa.large_string()))
_SAMPLED_ROWS, _MIN_SAMPLED_ROWS, _SAMPLED_CELLS = 400, 20, 100_000

T = TypeVar("T")
R = TypeVar("R")

_CELLS_WORTH_THREADS = 500_000
_ROWS_WORTH_THREADS = 5_000  # Short columns spend their time in Python, under the GIL.
_MAX_THREADS = 8  # Each holds a column of floats.


def decode_dictionary(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if isinstance(cells, pa.DictionaryArray) else cells


def iter_pieces(chunks: Iterable[pa.Array], control: Control) -> Iterator[pa.Array]:
    """Yield the chunks decoded, in pieces short enough that each takes little time and memory."""
    for chunk in chunks:
        for start in range(0, len(chunk), PIECE_ROWS):
            control.check()
            yield decode_dictionary(chunk if len(chunk) <= PIECE_ROWS else chunk.slice(start, PIECE_ROWS))


def value_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if isinstance(dtype, pa.DictionaryType) else dtype


def is_text(dtype: pa.DataType) -> bool:
    return value_type(dtype).id in _TEXT_TYPES


def is_numeric(dtype: pa.DataType) -> bool:
    dtype, types = value_type(dtype), pa.types
    return bool(types.is_floating(dtype) or types.is_integer(dtype) or types.is_decimal(dtype) or types.is_null(dtype))


def build_grid(rows: Sequence[Sequence[str | None]], n_columns: int) -> pa.Table:
    """Build a grid, which is a table of strings whose columns have no real names yet."""
    columns = zip(*rows, strict=True) if rows else [()] * n_columns
    return pa.table([pa.array(column, pa.string()) for column in columns], [f"f{index}" for index in range(n_columns)])


def take_rows(cells: pa.Table, rows: Indices, control: Control = NO_CONTROL) -> pa.Table:
    """Take rows, given in order. Arrow's own `take` would first join each column's chunks, copying the table."""
    if len(rows) == cells.num_rows:
        return cells

    def take(start: int, batch: pa.RecordBatch) -> pa.RecordBatch:
        control.check()
        in_batch = rows[slice(*np.searchsorted(rows, [start, start + batch.num_rows]))] - start
        return batch if len(in_batch) == batch.num_rows else batch.take(in_batch)

    return pa.Table.from_batches(map_batches(take, cells), cells.schema)


def view_bytes(text: pa.Array) -> tuple[Numbers, Numbers]:
    """Return the cells' bytes end to end, and the offsets at which the cells start and end."""
    _, offsets, content = text.buffers()
    dtype = np.int64 if text.type == pa.large_string() else np.int32
    edges = np.frombuffer(offsets, dtype, text.offset + len(text) + 1)[text.offset :]
    return np.frombuffer(content or b"", np.uint8)[edges[0] : edges[-1]], edges - edges[0]


def read_first_bytes(text: pa.Array) -> Numbers:
    """Return each cell's first byte, or a space for an empty one. This settles most cells far sooner than trimming."""
    content, edges = view_bytes(text)
    first = content.take(edges[:-1], mode="clip") if len(content) else np.empty(len(text), np.uint8)
    first[edges[1:] == edges[:-1]] = ord(" ")
    if text.null_count:
        first[np.asarray(text.is_null())] = ord(" ")
    return first


def is_vector(dtype: pa.DataType) -> bool:
    is_list = isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and bool(pa.types.is_floating(dtype.value_type) or pa.types.is_integer(dtype.value_type))


def make_unique_names(headings: Iterable[str]) -> list[str]:
    """Name each column by its heading. A blank one becomes "#" and its index, and a repeat gains "_2"."""
    names: dict[str, None] = {}
    repeats: dict[str, count[int]] = {}
    for index, heading in enumerate(headings):
        name = stem = " ".join(heading.split()) or f"#{index}"
        while name in names:
            name = f"{stem}_{next(repeats.setdefault(stem, count(2)))}"
        names[name] = None
    return list(names)


def is_blank(cell: str) -> bool:
    return cell.strip() in _BLANK_NUMBER


def trim_to_null(text: pa.Array, blanks: pa.Array = _BLANK_NUMBER_ARRAY) -> pa.Array:
    """Trim the cells, and replace the blank ones with null."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, blanks), NO_TEXT, text)


def sample_text(cells: pa.Table, names: Sequence[str]) -> dict[str, list[str]]:
    """Sample the trimmed cells that are not blank, from all over each text column."""
    dtypes = dict(zip(cells.schema.names, cells.schema.types, strict=True))
    if not (texts := [name for name in names if is_text(dtypes[name])]):
        return {}
    size = min(cells.num_rows, _SAMPLED_ROWS, max(_MIN_SAMPLED_ROWS, _SAMPLED_CELLS // len(texts)))
    sampled, rows = cells.select(texts), np.sort(np.random.default_rng(0).choice(cells.num_rows, size, replace=False))
    is_short = cells.num_rows <= _SAMPLED_ROWS  # Joining short columns whole is quicker than taking from each.
    chunks = (
        chunk for column in (sampled if is_short else take_rows(sampled, rows)).columns for chunk in column.chunks
    )
    joined = pa.concat_arrays([each if isinstance(each, pa.StringArray) else each.cast(pa.string()) for each in chunks])
    if is_short:
        joined = joined.take((cells.num_rows * np.arange(len(texts))[:, None] + rows).ravel())
    words = trim_to_null(joined).to_pylist()
    return {name: list(filter(None, words[index * size : (index + 1) * size])) for index, name in enumerate(texts)}


def encode_categories(cells: pa.ChunkedArray, control: Control = NO_CONTROL) -> tuple[pa.Array, Indices]:
    """Return the distinct values, each in its commonest letter case, and each row's code, or -1 if blank."""
    pieces = map(_encode_as_text, iter_pieces(cells.chunks, control))
    raw = pa.chunked_array(pieces).unify_dictionaries().combine_chunks()
    control.check()
    indices = np.asarray(raw.indices)
    commonest_first = np.argsort(-np.bincount(indices), kind="stable")
    words = trim_to_null(raw.dictionary, _BLANK_TEXT_ARRAY).take(commonest_first)
    codes = np.asarray(fold_case(words).dictionary_encode().indices.fill_null(-1))
    control.check()
    distinct, first = np.unique(codes, return_index=True)
    return pc.utf8_normalize(words.take(first[distinct >= 0]), "NFC"), codes[np.argsort(commonest_first)][indices]


def _encode_as_text(cells: pa.Array) -> pa.DictionaryArray:
    coded = pc.dictionary_encode(cells, "encode")
    return pa.DictionaryArray.from_arrays(coded.indices, coded.dictionary.cast(pa.string()).fill_null(""), safe=False)


def fold_case(words: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_normalize(words, "NFC"))


def count_threads(rows: int, columns: int) -> int:
    """Choose how many threads share a table. Arrow's and NumPy's loops release the GIL."""
    is_small = rows < _ROWS_WORTH_THREADS or rows * columns < _CELLS_WORTH_THREADS
    return 1 if is_small else min(int(pa.cpu_count()), _MAX_THREADS)


def map_in_threads(work: Callable[[T], R], items: Sequence[T], rows: int, columns: int) -> list[R]:
    if (threads := count_threads(rows, columns)) == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def map_batches(work: Callable[[int, pa.RecordBatch], R], cells: pa.Table, max_rows: int | None = None) -> list[R]:
    """Call `work` with each batch's first row number and the batch."""
    batches = cells.to_batches(max_rows)
    starts = accumulate((batch.num_rows for batch in batches), initial=0)
    numbered = list(zip(starts, batches, strict=False))
    return map_in_threads(lambda each: work(*each), numbered, *cells.shape)
