"""Chooses the columns of a table whose cells describe clusters. Those that were left out serve as well as the rest."""

from dataclasses import dataclass, field, replace
from string import digits

import numpy as np
import pyarrow as pa

from kmeansd.inputs.cells import decode_dictionary, is_numeric, is_text, value_type
from kmeansd.inputs.preprocess.parse import ParsedColumn, parse_for_fit
from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.preprocess.selection import Selection
from kmeansd.inputs.sniff import roles
from kmeansd.inputs.source import Table
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.control import Control

_MAX_COLUMNS = 60  # of each kind
_PROBED_ROWS, _PROBED_VALUES = 5000, 2**18
_MAX_DISTINCT_SHARE = 0.7  # of the probed cells; with more, a column holds names rather than categories
MAX_CODES = 4  # With five values or more, whole numbers are more often a rating or a count.
_MIN_ROWS_PER_CODE = 3
_MAX_LEFT_OUT_CODES = 20
_MIN_COORDINATES = 16


@dataclass(slots=True)
class DescribingColumns:
    categorical: list[str] = field(default_factory=list)
    texts: list[ParsedColumn] = field(default_factory=list)
    naming: str | None = None  # It tells the rows apart.


def sort_left_out_columns(table: Table, prepared: Prepared, control: Control) -> DescribingColumns:
    """Roles are guessed anew, since a column that an option leaves out has only that option as its reason."""
    reasons = {each["name"]: each["reason"] for each in prepared.columns or [] if not each["used"]}
    dtypes, found = table.dtypes, DescribingColumns()
    names = [name for name in reasons if reasons[name] not in ("weights", roles.DATE) and _has_values(dtypes[name])]
    names.sort(key=lambda name: not is_text(dtypes[name]))
    head = replace(table, cells=table.cells.select(names[:_MAX_COLUMNS])[:_PROBED_ROWS])
    distinct_texts, ids = [], []
    for column in parse_for_fit(head, Selection(None, frozenset(), None), table.decimal, control)[0] if names else []:
        role = _guess_role(column, table)
        n_distinct = len(decode_dictionary(column.cells.combine_chunks()).unique())
        if role in (roles.DATE, "constant", "side notes") or (role is None and n_distinct > _MAX_LEFT_OUT_CODES):
            continue
        is_categorical = n_distinct <= max(_MAX_DISTINCT_SHARE * head.rows, 1)
        if role == roles.TEXT and (n_distinct > _MAX_LEFT_OUT_CODES or not is_categorical):
            found.texts.append(column)
        if is_categorical:
            found.categorical.append(column.name)
        elif roles.ROW_ID in (role, reasons[column.name]) or (role == roles.TEXT and _has_one_length(column)):
            ids.append(column.name)
        elif role == roles.TEXT:
            distinct_texts.append(column.name)
    found.naming = next(iter(distinct_texts + ids), None)
    return found


def _has_one_length(column: ParsedColumn) -> bool:
    """Codes such as "NOR" do, and names do not."""
    return len(set(map(len, column.sample))) == 1


def _has_values(dtype: pa.DataType) -> bool:
    return is_text(dtype) or is_numeric(dtype) or bool(pa.types.is_boolean(value_type(dtype)))


def _guess_role(column: ParsedColumn, table: Table) -> str | None:
    numbers = column.numbers
    if numbers is None or numbers.n_valid <= numbers.n_damaged:
        return roles.classify_text(column.name, column.sample)
    index = table.cells.schema.get_field_index(column.name)
    return roles.classify_numbers(column.name, index, numbers, column.sample, bool(table.headings)).reason


def list_possible_codes(prepared: Prepared, deviations: Floats) -> list[str]:
    """List the numeric features that seem to hold a few whole numbers, those that part the clusters most first."""
    values, features = prepared.dense, prepared.preprocessor.features or []
    if not features:
        return []
    probe = values[:: max(len(values) // _PROBED_ROWS, values.size // _PROBED_VALUES, 1)]
    is_whole = probe == np.floor(probe)  # A blank may have been filled with a fraction.
    ordered = np.sort(np.where(is_whole, probe, np.nan), axis=0)
    n_codes = np.count_nonzero(ordered[1:] > ordered[:-1], axis=0) + 1
    is_coded = (is_whole.mean(axis=0) > 0.5) & (n_codes <= min(MAX_CODES, len(values) / _MIN_ROWS_PER_CODE))
    numeric = {spec.name for spec in prepared.preprocessor.column_specs if not (spec.is_text or spec.date_format)}
    numeric -= {features[at] for place in prepared.preprocessor.places for at in (place.latitude, place.longitude)}
    strongest = np.argsort(-np.abs(deviations).max(axis=0), kind="stable")
    return [features[index] for index in strongest[is_coded[strongest]] if features[index] in numeric][:_MAX_COLUMNS]


def list_encoded_columns(table: Table, prepared: Prepared) -> list[str]:
    names = set(table.names)
    return [spec.name for spec in prepared.preprocessor.column_specs if spec.is_text and spec.name in names]


def list_date_features(table: Table, prepared: Prepared) -> dict[str, bool]:
    """Return the features that are days since 1970, and whether each is only a time of day."""
    dtypes = table.dtypes
    specs = (
        spec for spec in prepared.preprocessor.column_specs if spec.date_format is not None and spec.name in dtypes
    )
    return {
        spec.name: not spec.date_format or pa.types.is_time(dtypes[spec.name])
        for spec in specs
        if not pa.types.is_duration(dtypes[spec.name])
    }


def holds_embeddings(prepared: Prepared) -> bool:
    """They come as one column of vectors, or as many columns that are numbered from the start, unlike years."""
    names = prepared.preprocessor.feature_names
    stem = names[0].rstrip(digits)
    is_numbered = names[0].removeprefix(stem).lstrip("0") in ("", "1", "2")
    return len(names) >= _MIN_COORDINATES and is_numbered and all(name.rstrip(digits) == stem for name in names)
