"""The first step in preparing a table: parses each column once, for the later steps to share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.inputs.cells import encode_categories, fold_case, is_numeric, is_text, iter_pieces, sample_text, value_type
from kmeansd.inputs.numbers import Notation, ParsedNumbers, chunks_to_floats, is_mostly_numbers, parse_numbers
from kmeansd.inputs.preprocess.dates import to_days
from kmeansd.inputs.preprocess.preprocessor import ColumnSpec, Preprocessor
from kmeansd.inputs.preprocess.selection import Selection, match_model_columns
from kmeansd.inputs.sniff.decimal_marks import choose_marks, infer_marks
from kmeansd.inputs.sniff.roles import find_shared_unit
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, quoted
from kmeansd_kernels.arrays import Floats, Indices
from kmeansd_kernels.control import Control

BOOLEAN_WORDS = ("false", "true")


class Categories(NamedTuple):
    values: pa.Array  # the distinct ones
    codes: Indices  # each row's index in `values`, or -1 for a blank


@dataclass(slots=True)
class ParsedColumn:
    """All that deciding and transforming know of a column."""

    table: Table
    index: int
    name: str
    sample: list[str]  # some cells that are not blank, without their unit; empty unless the column is text
    notation: Notation | None  # None unless the column seems to hold numbers
    numbers: ParsedNumbers | None  # likewise
    codes: list[float] = field(default_factory=list)  # the numbers that mean a blank
    found_codes: list[float] = field(default_factory=list)  # those of them that it held
    degrees: tuple[int, int] | None = None  # the valid range, if it holds latitudes or longitudes
    _categories: Categories | None = None

    @property
    def cells(self) -> pa.ChunkedArray:
        return self.table.cells.column(self.index)

    def parse_categories(self, control: Control) -> Categories:
        """Most text columns are never encoded, so this is done on first use."""
        self._categories = self._categories or Categories(*encode_categories(self.cells, control))
        return self._categories

    def parse_booleans(self, control: Control) -> ParsedNumbers:
        return self.parse_scores({"false": 0, "true": 1, "0": 0, "1": 1}, control)

    def parse_scores(self, scores: dict[str, float], control: Control) -> ParsedNumbers:
        """A value with no score is a damaged cell."""
        values, codes = self.parse_categories(control)
        self._categories = None  # From here on it counts as a column of numbers.
        indices = np.asarray(pc.index_in(fold_case(values), fold_case(pa.array(list(scores)))).fill_null(-1))
        return self._set_numbers(np.append(np.array([*scores.values(), np.inf])[indices], np.nan)[codes])

    def parse_dates(self, date_format: str, control: Control) -> ParsedNumbers:
        pieces = [to_days(piece, date_format) for piece in iter_pieces(self.cells.chunks, control)]
        return self._set_numbers(np.concatenate(pieces))

    def blank_codes(self, codes: Sequence[float]) -> ParsedNumbers:
        assert self.numbers
        self.codes += codes
        floats, low, high = self.numbers.floats, self.numbers.low, self.numbers.high
        if not (found := [code for code in codes if low <= code <= high and code in floats]):
            return self.numbers
        self.found_codes += found
        return self._set_numbers(np.where(np.isin(floats, found), np.nan, floats))

    def is_coordinate(self, number: float) -> bool:
        return self.degrees is not None and self.degrees[0] <= number <= self.degrees[1]

    def count_blanks(self) -> int:
        """Count the cells to be filled, once the column has been parsed as a feature."""
        if self._categories:
            return int(np.count_nonzero(self._categories.codes < 0))
        assert self.numbers
        return self.table.rows - self.numbers.n_valid

    def _set_numbers(self, floats: Floats) -> ParsedNumbers:
        self.numbers = parse_numbers(pa.table({self.name: floats}), {self.name: Notation()})[self.name]
        return self.numbers


def parse_for_fit(
    table: Table, selection: Selection, decimal: str | None, control: Control
) -> tuple[list[ParsedColumn], list[str]]:
    """Parse every column in the notation that its sample suggests. Return warnings about decimal marks as well."""
    samples = sample_text(table.cells, table.names)
    units = {name: unit for name, cells in samples.items() if (unit := find_shared_unit(cells))}
    samples |= {name: [cell.removesuffix(unit).rstrip() for cell in samples[name]] for name, unit in units.items()}
    control.check()
    numeric = {name: cells for name, cells in samples.items() if is_mostly_numbers(cells)}
    wanted = {name: numeric[name] for name in numeric if selection.find_exclusion(name) in (None, "weights")}
    control.check()
    marks, warnings = ({}, []) if decimal else choose_marks(wanted, table.delimiter)
    notations = {
        name: Notation(marks.get(name, decimal or "."), units.get(name, ""))
        for name, dtype in table.dtypes.items()
        if name in numeric or is_numeric(dtype)
    }
    return _parse_columns(table, table.names, samples, notations, control), warnings


def parse_for_model(
    table: Table, preprocessor: Preprocessor, decimal: str | None, control: Control
) -> list[ParsedColumn]:
    """Parse the column for each of the model's specs. Its decimal mark holds unless the new cells show another."""
    specs = preprocessor.column_specs
    names = match_model_columns(table, [spec.name for spec in specs])
    numeric = {
        name: spec
        for name, spec in zip(names, specs, strict=True)
        if spec.date_format is None and not (spec.is_text or spec.is_boolean)
    }
    for name, dtype in table.dtypes.items():
        if name in numeric and not (is_text(dtype) or is_numeric(dtype)):
            raise BadInputError(f"Column {quoted(name)} must hold numbers, not {str(dtype)[:40]}.")
    samples = {} if decimal else sample_text(table.cells, list(numeric))
    marks = infer_marks(samples)
    notations = {
        name: Notation(decimal or marks.get(name, spec.decimal), spec.unit, spec.reads_magnitudes)
        for name, spec in numeric.items()
    }
    columns = _parse_columns(table, names, samples, notations, control)
    for column, spec in zip(columns, specs, strict=True):
        _finish_parsing(column, spec, control)
    return columns


def _finish_parsing(column: ParsedColumn, spec: ColumnSpec, control: Control) -> None:
    if spec.missing:
        column.blank_codes(spec.missing)
    elif spec.is_text:
        if pa.types.is_nested(column.cells.type):
            raise BadInputError(f"Column {quoted(spec.name)} must hold text, not {str(column.cells.type)[:40]}.")
        if spec.scores:
            column.parse_scores(spec.scores, control)
    elif spec.is_boolean or spec.date_format is not None:
        dtype = value_type(column.cells.type)
        is_typed = pa.types.is_boolean(dtype) or is_numeric(dtype) if spec.is_boolean else is_date(dtype)
        if not (is_typed or is_text(dtype) or pa.types.is_null(dtype)):
            expected = "true or false" if spec.is_boolean else "dates"
            raise BadInputError(f"Column {quoted(column.name)} must hold {expected}, not {str(dtype)[:40]}.")
        if spec.date_format is None:
            column.parse_booleans(control)
        else:
            column.parse_dates(spec.date_format, control)


def is_date(dtype: pa.DataType) -> bool:
    """Times and durations count, since they too are a number of days."""
    return bool(pa.types.is_temporal(dtype) and not pa.types.is_interval(dtype))


def _parse_columns(
    table: Table, names: list[str], samples: dict[str, list[str]], notations: dict[str, Notation], control: Control
) -> list[ParsedColumn]:
    numbers = parse_numbers(table.cells, notations, control)
    indices = {name: index for index, name in enumerate(table.names)}
    return [
        ParsedColumn(table, indices[name], name, samples.get(name, []), notations.get(name), numbers.get(name))
        for name in names
    ]


def parse_weights(table: Table, name: str, decimal: str | None, control: Control) -> Floats:
    """Parse the column of weights, which is never a feature and may have no blank."""
    cells = table.cells[name]
    if not (is_text(cells.type) or is_numeric(cells.type)):
        raise BadInputError(f"The weights column {quoted(name)} must hold numbers.")
    mark = decimal or choose_marks(sample_text(table.cells, table.names), table.delimiter)[0].get(name, ".")
    weights = chunks_to_floats(cells.chunks, Notation(mark), control)
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise BadInputError(f"Row {bad[0]} of the weights column {quoted(name)} is blank, negative or not a number.")
    return weights
