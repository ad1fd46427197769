"""Columns of cells as Arrow holds them: their types, their bytes, and their words."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.columns.parallel import map_batches
from kmeansd.inputs.columns.spelling import BLANK_NUMBER, BLANK_TEXT
from kmeansd_kernels.arrays import Indices, Numbers
from kmeansd_kernels.control import Control

UNWATCHED = Control()
NO_TEXT = pa.scalar(None, pa.string())
PIECE_ROWS = 2**18
_BLANK_NUMBERS, _BLANK_TEXTS = pa.array(sorted(BLANK_NUMBER)), pa.array(sorted(BLANK_TEXT))
_TEXT_TYPES = frozenset(kind.id for kind in (pa.string(), pa.large_string()))
_SAMPLED_ROWS, _MIN_SAMPLED_ROWS, _SAMPLED_CELLS = 400, 20, 100_000


def plain(cells: pa.Array) -> pa.Array:
    return cells.dictionary_decode() if isinstance(cells, pa.DictionaryArray) else cells


def pieces_of(chunks: Iterable[pa.Array], control: Control) -> Iterator[pa.Array]:
    """Decoded, and short enough that working on one takes little time and memory."""
    for chunk in chunks:
        for start in range(0, len(chunk), PIECE_ROWS):
            control.check()
            yield plain(chunk if len(chunk) <= PIECE_ROWS else chunk.slice(start, PIECE_ROWS))


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if isinstance(kind, pa.DictionaryType) else kind


def is_text(kind: pa.DataType) -> bool:
    return value_type(kind).id in _TEXT_TYPES


def is_numeric(kind: pa.DataType) -> bool:
    kind, types = value_type(kind), pa.types
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind) or types.is_null(kind))


def as_grid(rows: Sequence[Sequence[str | None]], width: int) -> pa.Table:
    columns = zip(*rows, strict=True) if rows else [()] * width
    return pa.table([pa.array(column, pa.string()) for column in columns], [f"f{place}" for place in range(width)])


def take_rows(cells: pa.Table, rows: Indices, control: Control = UNWATCHED) -> pa.Table:
    """`rows` are in order. Arrow's own `take` would first join each column's chunks, copying the whole table."""
    if len(rows) == cells.num_rows:
        return cells

    def take(start: int, batch: pa.RecordBatch) -> pa.RecordBatch:
        control.check()
        here = rows[slice(*np.searchsorted(rows, [start, start + batch.num_rows]))] - start
        return batch if len(here) == batch.num_rows else batch.take(here)

    return pa.Table.from_batches(map_batches(take, cells), cells.schema)


def bytes_of(text: pa.Array) -> tuple[Numbers, Numbers]:
    """The cells' bytes end to end, and the edges between the cells in them."""
    _, offsets, content = text.buffers()
    edges = np.frombuffer(
        offsets, np.int64 if text.type == pa.large_string() else np.int32, text.offset + len(text) + 1
    )
    edges = edges[text.offset :]
    return np.frombuffer(content or b"", np.uint8)[edges[0] : edges[-1]], edges - edges[0]


def trimmed(text: pa.Array, blanks: pa.Array = _BLANK_NUMBERS) -> pa.Array:
    """With null for a blank."""
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, blanks), NO_TEXT, text)


def sample_text(cells: pa.Table, names: Sequence[str]) -> dict[str, list[str]]:
    """Trimmed cells that are not blank, from all over each text column."""
    kinds = dict(zip(cells.schema.names, cells.schema.types, strict=True))
    if not (texts := [name for name in names if is_text(kinds[name])]):
        return {}
    count = min(cells.num_rows, _SAMPLED_ROWS, max(_MIN_SAMPLED_ROWS, _SAMPLED_CELLS // len(texts)))
    sampled = cells.select(texts)
    if count < cells.num_rows:
        sampled = take_rows(sampled, np.sort(np.random.default_rng(0).choice(cells.num_rows, count, replace=False)))
    chunks = (chunk for column in sampled.columns for chunk in column.chunks)
    joined = pa.chunked_array(each if isinstance(each, pa.StringArray) else each.cast(pa.string()) for each in chunks)
    words = trimmed(joined.combine_chunks()).to_pylist()
    return {name: list(filter(None, words[place * count : (place + 1) * count])) for place, name in enumerate(texts)}


def categories_of(cells: pa.ChunkedArray, control: Control = UNWATCHED) -> tuple[pa.Array, Indices]:
    """The distinct words, each in its commonest letter case, and each row's place among them; -1 for a blank."""
    raw = pa.chunked_array(map(_as_words, pieces_of(cells.chunks, control))).unify_dictionaries().combine_chunks()
    control.check()
    places = np.asarray(raw.indices)
    commonest_first = np.argsort(-np.bincount(places), kind="stable")
    words = trimmed(raw.dictionary, _BLANK_TEXTS).take(commonest_first)
    codes = np.asarray(as_compared(words).dictionary_encode().indices.fill_null(-1))
    control.check()
    distinct, first = np.unique(codes, return_index=True)
    return pc.utf8_normalize(words.take(first[distinct >= 0]), "NFC"), codes[np.argsort(commonest_first)][places]


def _as_words(cells: pa.Array) -> pa.DictionaryArray:
    coded = pc.dictionary_encode(cells, "encode")
    return pa.DictionaryArray.from_arrays(coded.indices, coded.dictionary.cast(pa.string()).fill_null(""), safe=False)


def as_compared(words: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_normalize(words, "NFC"))
