"""Prepares a table in three steps: `parse` its columns, `decide` what each becomes, and `transform` them.

A prediction skips the second step, since its model holds the decisions.
"""

from collections.abc import Callable

import numpy as np
import pyarrow.compute as pc

from kmeansd.inputs.cells import count_threads, sample_text
from kmeansd.inputs.numbers import is_mostly_numbers
from kmeansd.inputs.preprocess import thresholds
from kmeansd.inputs.preprocess.categories import may_have_few_values
from kmeansd.inputs.preprocess.coordinates import pair_coordinates
from kmeansd.inputs.preprocess.decide import learn_preprocessor
from kmeansd.inputs.preprocess.impute import bound_learning_bytes
from kmeansd.inputs.preprocess.missing import blank_codes, describe_codes, list_names
from kmeansd.inputs.preprocess.parse import ParsedColumn, parse_for_fit, parse_for_model, parse_weights
from kmeansd.inputs.preprocess.preprocessor import Prepared, Preprocessor
from kmeansd.inputs.preprocess.selection import Selection, find_vector_column, select_columns
from kmeansd.inputs.preprocess.transform import transform
from kmeansd.inputs.preprocess.unknown_rows import set_aside
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, quoted
from kmeansd.schema.limits import Limits
from kmeansd.schema.options import Options
from kmeansd.schema.result import Column
from kmeansd_kernels.algorithms.haversine import LATITUDES, LONGITUDES
from kmeansd_kernels.control import Control

# These are measured peaks: a column's decision and sample, and the copies that parsing and classifying it make.
_BYTES_PER_COLUMN, _COPIES_OF_A_COLUMN = 1500, 2
_COLUMNS_FOR_HAVERSINE = 5  # If a fit chooses it, each row takes a unit vector, and more to convert its distance.


def prepare_table(
    table: Table, options: Options, preprocessor: Preprocessor | None, limits: Limits, control: Control
) -> Prepared:
    selection = select_columns(table, options)
    decimal = options.decimal or table.decimal
    if vectors := find_vector_column(table, selection, preprocessor):
        prepared = _prepare_vectors(table, vectors, selection)
    elif preprocessor and preprocessor.kind == "table":
        prepared = _apply_preprocessor(table, preprocessor, decimal, control)
    else:
        if preprocessor:
            selection = _select_for_matrix_model(table, preprocessor, selection)
            options = options.model_copy(update={"categories": "ignore", "missing": "none"})
        prepared = _learn_and_transform(table, selection, options, decimal, limits, control)
    prepared.warnings[:0] = table.warnings
    if prepared.blank_rows is not None:
        set_aside(prepared, options, prepared.blank_rows, "with nothing but blanks, labelled by the column means")
    if selection.weights:
        weights = parse_weights(table, selection.weights, decimal, control)
        prepared.weights = weights if prepared.weights is None else weights * prepared.weights
    return prepared


def _learn_and_transform(
    table: Table, selection: Selection, options: Options, decimal: str | None, limits: Limits, control: Control
) -> Prepared:
    columns, parse_warnings = parse_for_fit(table, selection, decimal, control)
    offered = [each for each in columns if not selection.find_exclusion(each.name)]
    _mark_coordinates(offered, options)
    blank_codes(offered, options.missing, control)
    preprocessor, reports, decision_warnings = learn_preprocessor(
        columns, selection, options.categories, limits, control
    )
    by_name = {column.name: column for column in columns}
    columns = [by_name[spec.name] for spec in preprocessor.column_specs]
    del by_name, offered  # This frees the unused columns before the matrix is allocated.
    prepared = transform(table, columns, preprocessor, control)
    prepared.columns = reports
    prepared.warnings[:0] = (
        parse_warnings + decision_warnings + (describe_codes(columns) if options.missing == "auto" else [])
    )
    prepared.warnings += _describe_many_blanks(prepared, columns)
    return prepared


def _mark_coordinates(columns: list[ParsedColumn], options: Options) -> None:
    """Under haversine, a table's only two numeric columns need no names. A pair that never varies is left out."""
    numeric = [(each, each.numbers) for each in columns if each.numbers and each.numbers.n_valid]
    pairs = pair_coordinates([column.name for column, _ in numeric])
    is_haversine = options.metric == "haversine"
    for pair in pairs or [(0, 1)] * (is_haversine and len(numeric) == 2):
        if is_haversine or any(numeric[index][1].low < numeric[index][1].high for index in pair):
            numeric[pair[0]][0].degrees, numeric[pair[1]][0].degrees = LATITUDES, LONGITUDES


def _describe_many_blanks(prepared: Prepared, columns: list[ParsedColumn]) -> list[str]:
    """Rows with nothing but blanks have their own warning, and are not counted here."""
    if prepared.blanks is None:
        return []
    n_empty = 0 if prepared.blank_rows is None else len(prepared.blank_rows)
    n_rows = len(prepared.blanks)
    shares = {each.name: (each.count_blanks() - n_empty) / (n_rows - n_empty) for each in columns}
    names = sorted((name for name in shares if shares[name] >= thresholds.MANY_BLANKS), key=lambda name: -shares[name])
    if not names:
        return []
    return [
        f"Many cells are blank in {list_names(names)}: {'up to ' * (len(names) > 1)}{shares[names[0]]:.0%} of a "
        "column. They were filled with estimates; exclude any column that you would rather do without."
    ]


def _apply_preprocessor(table: Table, preprocessor: Preprocessor, decimal: str | None, control: Control) -> Prepared:
    columns = parse_for_model(table, preprocessor, decimal, control)
    prepared = transform(table, columns, preprocessor, control)
    prepared.columns = _report_columns(table, {column.name for column in columns}, lambda _: "not in the model")
    return prepared


def _prepare_vectors(table: Table, name: str, selection: Selection) -> Prepared:
    cells = table.cells[name]
    lengths = np.asarray(pc.list_value_length(cells).fill_null(0))
    if len(odd := np.flatnonzero((lengths != lengths[0]) | (lengths == 0))):
        fault = f"has length {lengths[odd[0]]}, but row 0 has length {lengths[0]}" if lengths[odd[0]] else "is empty"
        raise BadInputError(f"Row {odd[0]} of {quoted(name)} {fault}.")
    values = pc.list_flatten(cells).to_numpy().reshape(table.rows, -1)
    columns = _report_columns(
        table, {name}, lambda each: selection.find_exclusion(each) or "beside a column of vectors"
    )
    return Prepared(table, Preprocessor("matrix", values.shape[1], vectors=name), values, columns=columns)


def _report_columns(table: Table, used: set[str], find_reason: Callable[[str], str]) -> list[Column]:
    return [
        Column(name=name, used=True) if name in used else Column(name=name, used=False, reason=find_reason(name))
        for name in table.names
    ]


def _select_for_matrix_model(table: Table, preprocessor: Preprocessor, selection: Selection) -> Selection:
    """Take all columns if their number fits, since a few new rows may be constant by chance."""
    if preprocessor.vectors and table.headings and not selection.columns:
        raise BadInputError(
            f"The model needs a column of vectors, like the {quoted(preprocessor.vectors)} that it was fitted on. "
            "Send each row's vector as one list, or send a matrix."
        )
    takes_all = selection.columns is None and table.cells.num_columns == preprocessor.width
    return selection._replace(columns=dict.fromkeys(table.names)) if takes_all else selection


def estimate_table_footprint(
    table: Table, options: Options, preprocessor: Preprocessor | None, limits: Limits
) -> tuple[int, int, int]:
    """Return a bound on the number of features, the bytes in each value, and the copies made of them."""
    selection = select_columns(table, options)
    if vectors := find_vector_column(table, selection, preprocessor):
        return _measure_vectors(table, vectors)
    n_features = preprocessor.width if preprocessor else len(selection.columns or table.names)
    if selection.columns and not preprocessor:
        samples = sample_text(table.cells, list(selection.columns))
        categorical = [name for name, cells in samples.items() if not is_mostly_numbers(cells)]
        n_features += sum(min(len(table.cells[name].unique()), limits.categories) for name in categorical)
    elif options.categories != "ignore" and not preprocessor:
        n_features += _estimate_one_hot_features(table, options)
    # A fit also parses the columns that it leaves out.
    n_parsed = n_features if preprocessor else len(table.names)
    scratch = _COPIES_OF_A_COLUMN * min(count_threads(table.rows, n_parsed), n_parsed)
    columns = n_parsed + max(n_features, scratch) + _BYTES_PER_COLUMN * len(table.names) / (8 * table.rows)
    if not preprocessor and pair_coordinates(table.names):
        columns += _COLUMNS_FOR_HAVERSINE
    if not preprocessor:
        columns += bound_learning_bytes(table.rows, max(n_features, 1)) / (8 * table.rows)
    return n_features, 8, max(2, round(columns / n_features))


def _estimate_one_hot_features(table: Table, options: Options) -> int:
    """Allow for values that the sample lacks, and for numeric columns that turn out to be ids."""
    samples = sample_text(table.cells, table.names)
    texts = [cells for cells in samples.values() if not is_mostly_numbers(cells)]
    counts = [len(set(cells)) for cells in texts if may_have_few_values(cells)]
    if options.categories == "auto" and 2 * len(counts) < len(table.names) - len(texts):
        return 0
    return sum(min(count + count // 2, thresholds.FEW_CATEGORIES) for count in counts)


def _measure_vectors(table: Table, name: str) -> tuple[int, int, int]:
    """Return their mean length, the bytes in each value, and 1 if making a matrix of them takes a copy."""
    cells = table.cells[name]
    length = (pc.sum(pc.list_value_length(cells)).as_py() or 0) // table.rows
    return length, cells.type.value_type.byte_width, int(cells.num_chunks > 1)
