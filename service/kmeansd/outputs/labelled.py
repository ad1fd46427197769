"""The input's rows with their cluster and distance, as Arrow batches: what CSV and Parquet are written from."""

from collections.abc import Iterator
from itertools import chain, count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.columns.cells import is_numeric, is_text, plain
from kmeansd.inputs.source import Matrix, Picture, Source, Table
from kmeansd.outputs.outcome import AnyOutcome

_BATCH_CELLS = 2**19
_FLOAT_LETTERS = 25  # at most, with its delimiter
_MIN_BATCH_ROWS = 1024  # each column of a batch costs a few calls


def added_names(source: Source) -> list[str]:
    """Numbered where the input has columns of these names already."""
    taken = {name.lower() for name in source.names}
    endings = chain([""], (f"_{number}" for number in count(2)))
    return next(names for end in endings if taken.isdisjoint(names := [f"cluster{end}", f"distance{end}"]))


def rows_in_a_batch(source: Source) -> int:
    """A long text or a list counts as many cells."""
    cells = max(len(source.names) + 2, text_bytes(source) // source.rows // _FLOAT_LETTERS)
    return max(_BATCH_CELLS // cells, min(_MIN_BATCH_ROWS, _MIN_BATCH_ROWS * 64 * len(source.names) // cells), 1)


def text_bytes(source: Source) -> int:
    """At most, for the labelled rows as text."""
    added = source.rows * (_FLOAT_LETTERS + 8)
    if isinstance(source, Table):
        return added + sum(map(_letters_in, source.cells.columns))
    values = source.values if isinstance(source, Matrix) else source.colors
    return added + source.rows * len(values.T) * (5 if values.itemsize == 1 else _FLOAT_LETTERS)


def _letters_in(cells: pa.ChunkedArray) -> int:
    kind = cells.type
    if pa.types.is_dictionary(kind) and is_text(kind.value_type):
        lengths = (pc.binary_length(plain(chunk.dictionary)).take(chunk.indices) for chunk in cells.chunks)
        return 4 * len(cells) + 2 * sum(int(pc.sum(each, min_count=0).as_py()) for each in lengths)
    if is_text(kind):
        return 2 * int(cells.nbytes)  # quotes are doubled
    return max(
        _FLOAT_LETTERS * len(cells), 6 * int(cells.nbytes) * (not is_numeric(kind))
    )  # a list's 4 bytes may be 24


def labelled_batches(outcome: AnyOutcome) -> Iterator[pa.RecordBatch]:
    source, start = outcome.prepared.source, 0
    assert outcome.distances is not None
    names = source.names + added_names(source)
    for columns in _input_columns(source, rows_in_a_batch(source)):
        outcome.control.check()
        span = slice(start, start := start + len(columns[0]))
        rows = source.inverse.ravel()[span] if isinstance(source, Picture) else span
        yield pa.record_batch([*columns, pa.array(outcome.labels[rows]), pa.array(outcome.distances[rows])], names)


def _input_columns(source: Source, batch_rows: int) -> Iterator[list[pa.Array]]:
    if isinstance(source, Table):
        yield from (batch.columns for batch in source.cells.to_batches(batch_rows) if batch.num_rows)
        return
    for start in range(0, source.rows, batch_rows):
        span = slice(start, start + batch_rows)
        values = source.values[span] if isinstance(source, Matrix) else source.colors[source.inverse.ravel()[span]]
        yield [pa.array(column) for column in np.ascontiguousarray(values.T)]
