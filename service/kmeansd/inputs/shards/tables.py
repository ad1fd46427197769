"""Reads Parquet shards as one table."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from kmeansd.inputs.body import map_file
from kmeansd.inputs.cells import is_vector
from kmeansd.inputs.readers.parquet import OpenFile, list_vector_chunks, open_file, read_files
from kmeansd.inputs.shards.files import naming_shard
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, quoted
from kmeansd.schema.limits import Limits
from kmeansd_kernels.control import Control


def read_tables(paths: Sequence[Path], limits: Limits, control: Control) -> Table:
    return read_files(open_tables(paths, limits, control), limits, control)


def open_tables(paths: Sequence[Path], limits: Limits, control: Control) -> list[OpenFile]:
    """Read the footers of the shards that have rows, and check that they agree in their columns."""
    opened: list[tuple[Path, OpenFile]] = []
    for path in paths:
        control.check()
        with naming_shard(path):
            shard = open_file(map_file(path), limits)
        if shard.file.metadata.num_rows:
            opened.append((path, shard))
    if not opened:
        raise BadInputError("The table has no rows.")
    _check_columns(opened)
    return [shard for _, shard in opened]


def _check_columns(opened: list[tuple[Path, OpenFile]]) -> None:
    first_path, first = opened[0]
    merged = first.file.schema_arrow
    for path, shard in opened[1:]:
        schema = shard.file.schema_arrow
        with naming_shard(path):
            if odd := set(schema.names) ^ set(merged.names):
                raise BadInputError(f"Column {quoted(min(odd))} is in only one of this and {first_path.name}.")
            if len(set(schema.names)) < len(schema):
                raise BadInputError("Two columns have one name, so they cannot be matched between shards.")
            merged = pa.schema(_merge_fields(each, schema.field(each.name)) for each in merged)
    for name in (each.name for each in merged if is_vector(each.type)):
        # Lists whose lengths vary within a shard, such as tags, are no vectors.
        lengths = [_measure_mean_length(shard, name) for _, shard in opened]
        for (path, _), length in zip(opened, lengths, strict=True) if all(map(float.is_integer, lengths)) else ():
            if length != lengths[0]:
                raise BadInputError(
                    f"{path.name}: The vectors of {quoted(name)} have length {length:.0f}, "
                    f"but in {first_path.name} they have length {lengths[0]:.0f}."
                )


def _merge_fields(earlier: pa.Field, field: pa.Field) -> pa.Field:
    """A column of numbers may widen, as pandas widens one that has blanks. Vectors must keep their type."""
    mismatch = BadInputError(
        f"Column {quoted(field.name)} holds {str(field.type)[:60]}, but in earlier shards {str(earlier.type)[:60]}."
    )
    try:
        merged = pa.unify_schemas([pa.schema([earlier]), pa.schema([field])], promote_options="permissive").field(0)
    except pa.ArrowException:
        raise mismatch from None
    if is_vector(merged.type) and len({getattr(each.type, "value_type", None) for each in (earlier, field)}) > 1:
        raise mismatch
    return merged


def _measure_mean_length(shard: OpenFile, name: str) -> float:
    return float(sum(chunk.num_values for chunk in list_vector_chunks(shard.file, name)) / shard.file.metadata.num_rows)
