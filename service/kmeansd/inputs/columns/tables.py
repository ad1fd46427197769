"""Prepares a table: by a survey of its own, by a model's preprocessor, or as its one column of vectors."""

import numpy as np

from kmeansd.inputs.columns.cells import is_numeric, is_text, sample_text
from kmeansd.inputs.columns.decimal_marks import choose_marks, marks_by_evidence
from kmeansd.inputs.columns.features import follow
from kmeansd.inputs.columns.measures import measure_columns
from kmeansd.inputs.columns.names import Choice, choose, match_model
from kmeansd.inputs.columns.numbers import Notation, chunks_to_floats
from kmeansd.inputs.columns.parallel import threads_for
from kmeansd.inputs.columns.spelling import is_mostly_numbers
from kmeansd.inputs.columns.survey import survey
from kmeansd.inputs.columns.vectors import from_vectors, layout_of_vectors, vector_column
from kmeansd.inputs.preprocess.preprocessor import Prepared, Preprocessor
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, quoted
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd.schema.result import Column
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control

# Measured peaks: a column's findings and samples, and the copies that parsing and judging one column make of it.
_BYTES_PER_COLUMN, _COPIES_OF_A_COLUMN = 1500, 2


def prepare_table(
    table: Table, options: Options, preprocessor: Preprocessor | None, limits: Limits, control: Control
) -> Prepared:
    choice, decimal = choose(table, options), options.decimal or table.decimal
    if vectors := vector_column(table, choice, preprocessor):
        prepared = from_vectors(table, vectors, choice)
    elif preprocessor and preprocessor.kind == "table":
        prepared = _by_model(table, preprocessor, decimal, control)
    else:
        prepared = _by_survey(
            table, _for_matrix_model(table, preprocessor, choice) if preprocessor else choice, decimal, limits, control
        )
    prepared.warnings[:0] = table.warnings
    if choice.weights:
        weights = _weights_from(table, choice.weights, decimal, control)
        prepared.weights = weights if prepared.weights is None else weights * prepared.weights
    return prepared


def table_footprint(
    table: Table, options: Options, preprocessor: Preprocessor | None, limits: Limits
) -> tuple[int, int, int]:
    """At most how many features, the bytes in each value, and the copies made of them."""
    choice = choose(table, options)
    if vectors := vector_column(table, choice, preprocessor):
        return layout_of_vectors(table, vectors)
    width = preprocessor.width if preprocessor else len(choice.columns or table.names)
    if choice.columns and not preprocessor:
        samples = sample_text(table.cells, list(choice.columns))
        words = [name for name, cells in samples.items() if not is_mostly_numbers(cells)]
        width += sum(min(len(table.cells[name].unique()), limits.categories) for name in words)
    # A survey also parses the columns that it leaves out.
    parsed = width if preprocessor else len(table.names)
    scratch = _COPIES_OF_A_COLUMN * min(threads_for(table.rows, parsed), parsed)
    columns = parsed + max(width, scratch) + _BYTES_PER_COLUMN * len(table.names) / (8 * table.rows)
    return width, 8, max(2, round(columns / width))


def _by_survey(table: Table, choice: Choice, decimal: str | None, limits: Limits, control: Control) -> Prepared:
    preprocessor, columns, warnings, measures = survey(table, choice, decimal, limits, control)
    prepared = follow(table, preprocessor, [each.name for each in preprocessor.ingredients], measures, control)
    prepared.columns, prepared.warnings = columns, warnings + prepared.warnings
    return prepared


def _for_matrix_model(table: Table, preprocessor: Preprocessor, choice: Choice) -> Choice:
    """It knows no names. New rows may be few, so that a column is constant or counts up by chance."""
    if preprocessor.vectors and table.headings and not choice.columns:
        raise BadInputError(
            f"The model needs a column of vectors, like the {quoted(preprocessor.vectors)} that it was fitted on. "
            "Send each row's vector as one list, or send a matrix."
        )
    takes_all = choice.columns is None and table.cells.num_columns == preprocessor.width
    return choice._replace(columns=dict.fromkeys(table.names)) if takes_all else choice


def _by_model(table: Table, preprocessor: Preprocessor, decimal: str | None, control: Control) -> Prepared:
    names = match_model(table, [each.name for each in preprocessor.ingredients])
    numeric = {
        name: each for name, each in zip(names, preprocessor.ingredients, strict=True) if each.categories is None
    }
    for name, kind in zip(table.names, table.cells.schema.types, strict=True):
        if name in numeric and not (is_text(kind) or is_numeric(kind)):
            raise BadInputError(f"Column {quoted(name)} must hold numbers, not {str(kind)[:40]}.")
    marks = {} if decimal else marks_by_evidence(sample_text(table.cells, list(numeric)))
    notations = {name: Notation(decimal or marks.get(name, each.decimal), each.unit) for name, each in numeric.items()}
    prepared, used = (
        follow(table, preprocessor, names, measure_columns(table.cells, notations, control), control),
        set(names),
    )
    prepared.columns = [
        Column(name=name, used=True) if name in used else Column(name=name, used=False, reason="not in the model")
        for name in table.names
    ]
    return prepared


def _weights_from(table: Table, name: str, decimal: str | None, control: Control) -> Floats:
    cells = table.cells[name]
    if not (is_text(cells.type) or is_numeric(cells.type)):
        raise BadInputError(f"The weights column {quoted(name)} must hold numbers.")
    mark = decimal or choose_marks(sample_text(table.cells, table.names), table.delimiter)[0].get(name, ".")
    weights = chunks_to_floats(cells.chunks, Notation(mark), control)
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise BadInputError(f"Row {bad[0]} of the weights column {quoted(name)} is blank, negative or not a number.")
    return weights
