"""A table with one column of vectors, such as embeddings beside their ids, is clustered as that matrix."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.cells import is_vector
from kmeansd.inputs.preprocess.preprocessor import Prepared, Preprocessor
from kmeansd.inputs.preprocess.selection import Selection
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, UnsupportedFormatError, quoted
from kmeansd.schema.result import Column


def find_vector_column(table: Table, selection: Selection, preprocessor: Preprocessor | None) -> str | None:
    if preprocessor and preprocessor.kind == "table":
        return None
    nested = {
        name: dtype for name, dtype in table.dtypes.items() if dtype.num_fields and not selection.find_exclusion(name)
    }
    names = [name for name, dtype in nested.items() if is_vector(dtype)]
    if not names and (spark := next((name for name, dtype in nested.items() if _is_spark_vector(dtype)), None)):
        raise UnsupportedFormatError(
            f"Column {quoted(spark)} holds Spark's vectors, which are not supported. Convert it with "
            "pyspark.ml.functions.vector_to_array, or name it in 'exclude' to cluster the other columns."
        )
    if preprocessor and preprocessor.vectors in names:
        return preprocessor.vectors
    if selection.columns is None and len(table.names) > len(names):
        names = [name for name in names if _has_one_length(table.cells[name])]  # not lists of tags, say
    if len(names) > 1 or (names and len(selection.columns or names) > 1):
        raise BadInputError(
            f"A column of vectors is clustered alone. Name one, such as {quoted(names[0])}, in 'columns'."
        )
    return names[0] if names else None


def prepare_vectors(table: Table, name: str, selection: Selection) -> Prepared:
    cells = table.cells[name]
    lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
    if len(odd := np.flatnonzero((lengths != lengths[0]) | (lengths == 0))):
        fault = f"has length {lengths[odd[0]]}, but row 0 has length {lengths[0]}" if lengths[odd[0]] else "is empty"
        raise BadInputError(f"Row {odd[0]} of {quoted(name)} {fault}.")
    values = pc.list_flatten(cells).to_numpy().reshape(table.rows, -1)
    columns = [
        Column(name=each, used=True)
        if each == name
        else Column(name=each, used=False, reason=selection.find_exclusion(each) or "beside a column of vectors")
        for each in table.names
    ]
    return Prepared(table, Preprocessor("matrix", values.shape[1], vectors=name), values, columns=columns)


def measure_vectors(table: Table, name: str) -> tuple[int, int, int]:
    """Return their mean length, the bytes in each value, and 1 if making a matrix of them takes a copy."""
    cells = table.cells[name]
    length = (pc.sum(pc.list_value_length(cells)).as_py() or 0) // table.rows
    return length, cells.type.value_type.byte_width, int(cells.num_chunks > 1)


def _is_spark_vector(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.StructType) and [each.name for each in dtype] == ["type", "size", "indices", "values"]


def _has_one_length(cells: pa.ChunkedArray) -> bool:
    """A majority is enough, so that a few faulty vectors are reported rather than the column passed over."""
    mode = pc.mode(pc.list_value_length(cells)).to_pylist()
    return bool(mode) and mode[0]["mode"] > 0 and mode[0]["count"] > 0.6 * len(cells)
