"""Labelled rows as Parquet. Columns keep their types, so those of a text file stay strings."""

from itertools import chain
from typing import IO

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from kmeansd.outputs.labelled import labelled_batches
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.schema.errors import BadOptionError

_ROW_GROUP_BYTES = 64 * 2**20


def write(outcome: AnyOutcome, file: IO[bytes]) -> None:
    batches = labelled_batches(outcome)
    first = next(batches)
    with _writer(file, first.schema) as writer:
        group, size = [], 0
        for batch in chain([first], batches):
            group.append(batch)
            if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _writer(file: IO[bytes], schema: pa.Schema) -> ParquetWriter:
    # Trying a dictionary on floats is most of the time to write them, and they seldom repeat enough.
    repeating = [each.name for each in schema if not pa.types.is_floating(each.type)]
    try:
        return ParquetWriter(file, schema, use_dictionary=repeating)
    except pa.ArrowNotImplementedError as error:
        raise BadOptionError(
            f"Parquet cannot hold a column of this table; use output=csv. {str(error)[:200]}"
        ) from None
