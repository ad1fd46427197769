"""Finds the columns that the options or a model name, or else a table's one column of vectors."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.cells import is_vector
from kmeansd.inputs.preprocess.names import ColumnFinder
from kmeansd.inputs.preprocess.preprocessor import Preprocessor
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, UnsupportedFormatError, quoted, suggestion
from kmeansd.schema.options import Options


class Selection(NamedTuple):
    """The options that name columns, in the table's own spelling."""

    columns: dict[str, None] | None  # an ordered set
    exclude: frozenset[str]
    weights: str | None

    def find_exclusion(self, name: str) -> str | None:
        """Return the reason why the options leave this column out, if they do."""
        if name == self.weights:
            return "weights"
        if name in self.exclude:
            return "excluded"
        return "not in 'columns'" if self.columns is not None and name not in self.columns else None


def select_columns(table: Table, options: Options) -> Selection:
    if not (options.columns or options.exclude or isinstance(options.weights, str)):
        return Selection(None, frozenset(), None)
    finder = ColumnFinder(table.names)
    return Selection(
        dict.fromkeys(finder.find_all(options.columns, "columns")) if options.columns else None,
        frozenset(finder.find_all(options.exclude, "exclude")),
        finder.find_all([options.weights], "weights")[0] if isinstance(options.weights, str) else None,
    )


def match_model_columns(table: Table, wanted: list[str]) -> list[str]:
    """Return the table's name for each of a model's columns. A table with no header is taken in order."""
    names = table.names
    if table.headings is None and len(names) == len(wanted):
        return names
    if set(wanted) <= set(names):
        return wanted
    finder, found = ColumnFinder(names), []
    for name in wanted:
        if not (match := finder.find(name)):
            others = set(names) - set(wanted)
            raise BadInputError(
                f"The model needs a column {quoted(name)}, which the data lacks.{suggestion(name, others)}"
            )
        found.append(match)
    return found


def find_vector_column(table: Table, selection: Selection, preprocessor: Preprocessor | None) -> str | None:
    """Find a column of vectors, such as embeddings beside their ids. It is clustered alone, as a matrix."""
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


def _is_spark_vector(dtype: pa.DataType) -> bool:
    return isinstance(dtype, pa.StructType) and [each.name for each in dtype] == ["type", "size", "indices", "values"]


def _has_one_length(cells: pa.ChunkedArray) -> bool:
    """A majority is enough, so that a few faulty vectors are reported rather than the column passed over."""
    mode = pc.mode(pc.list_value_length(cells)).to_pylist()
    return bool(mode) and mode[0]["mode"] > 0 and mode[0]["count"] > 0.6 * len(cells)
