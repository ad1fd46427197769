"""The input's rows with their cluster and distance, as Arrow batches: what CSV and Parquet are written from."""

from collections.abc import Iterator
from itertools import chain, count

import numpy as np
import pyarrow as pa

from kmeansd.inputs.source import Matrix, Picture, Source, Table
from kmeansd.outcome import AnyOutcome

_BATCH_CELLS = 2**19
_FEWEST_BATCH_ROWS = 1024  # each column of a batch costs a few calls


def added_names(source: Source) -> list[str]:
    """Numbered where the input has columns of these names already."""
    taken = {name.lower() for name in source.names}
    endings = chain([""], (f"_{number}" for number in count(2)))
    return next(names for end in endings if taken.isdisjoint(names := [f"cluster{end}", f"distance{end}"]))


def labelled_batches(outcome: AnyOutcome) -> Iterator[pa.RecordBatch]:
    source, start = outcome.prepared.source, 0
    assert outcome.distances is not None
    names = source.names + added_names(source)
    for columns in _input_columns(source, max(_BATCH_CELLS // len(names), _FEWEST_BATCH_ROWS)):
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
