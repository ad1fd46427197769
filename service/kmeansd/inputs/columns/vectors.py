"""A table with one column of vectors, such as embeddings beside their ids, is that matrix."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.columns.names import Choice
from kmeansd.inputs.preprocess.preprocessor import Prepared, Preprocessor
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, UnsupportedFormatError, quoted
from kmeansd.schema.result import Column


def vector_column(table: Table, choice: Choice, preprocessor: Preprocessor | None) -> str | None:
    if preprocessor and preprocessor.kind == "table":
        return None
    kinds = zip(table.names, table.cells.schema.types, strict=True)
    nested = {name: kind for name, kind in kinds if kind.num_fields and not choice.reason_against(name)}
    names = [name for name, kind in nested.items() if is_vector(kind)]
    if not names and (spark := next((name for name, kind in nested.items() if _is_spark_vector(kind)), None)):
        raise UnsupportedFormatError(
            f"Column {quoted(spark)} holds Spark's vectors, which are not supported. Convert it with "
            "pyspark.ml.functions.vector_to_array, or name it in 'exclude' to cluster the other columns."
        )
    if preprocessor and preprocessor.vectors in names:
        return preprocessor.vectors
    if choice.columns is None and len(table.names) > len(names):
        names = [name for name in names if _has_one_length(table.cells[name])]  # not lists of tags, say
    if len(names) > 1 or (names and len(choice.columns or names) > 1):
        raise BadInputError(
            f"A column of vectors is clustered alone. Name one, such as {quoted(names[0])}, in 'columns'."
        )
    return names[0] if names else None


def from_vectors(table: Table, name: str, choice: Choice) -> Prepared:
    cells = table.cells[name]
    lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
    if len(odd := np.flatnonzero((lengths != lengths[0]) | (lengths == 0))):
        fault = f"has length {lengths[odd[0]]}, but row 0 has length {lengths[0]}" if lengths[odd[0]] else "is empty"
        raise BadInputError(f"Row {odd[0]} of {quoted(name)} {fault}.")
    values = pc.list_flatten(cells).to_numpy().reshape(table.rows, -1)
    columns = [
        Column(name=each, used=True)
        if each == name
        else Column(name=each, used=False, reason=choice.reason_against(each) or "beside a column of vectors")
        for each in table.names
    ]
    return Prepared(table, Preprocessor("matrix", values.shape[1], vectors=name), values, columns=columns)


def layout_of_vectors(table: Table, name: str) -> tuple[int, int, int]:
    """Their usual length, the bytes in each value, and whether they must be copied to be a matrix."""
    cells = table.cells[name]
    length = (pc.sum(pc.list_value_length(cells)).as_py() or 0) // table.rows
    return length, cells.type.value_type.byte_width, int(cells.num_chunks > 1)


def is_vector(kind: pa.DataType) -> bool:
    is_list = isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and bool(pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def _is_spark_vector(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.StructType) and [each.name for each in kind] == ["type", "size", "indices", "values"]


def _has_one_length(cells: pa.ChunkedArray) -> bool:
    """Nearly, so that a few faulty vectors are named rather than passed over."""
    mode = pc.mode(pc.list_value_length(cells)).to_pylist()
    return bool(mode) and mode[0]["mode"] > 0 and mode[0]["count"] > 0.6 * len(cells)
