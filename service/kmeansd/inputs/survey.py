"""Looks at each column of a table, and writes the recipe: which are used, and how."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kmeansd.errors import BadInputError, TooLargeError, quoted
from kmeansd.inputs import column_roles
from kmeansd.inputs.column_names import Choice
from kmeansd.inputs.decimal_marks import choose_marks
from kmeansd.inputs.layout import take_rows
from kmeansd.inputs.numbers import column_to_floats, is_numeric, is_text, to_words, value_type
from kmeansd.inputs.parallel import map_over
from kmeansd.inputs.recipe import Ingredient, Recipe
from kmeansd.inputs.source import Table
from kmeansd.inputs.spelling import is_blank, is_number
from kmeansd.limits import Limits
from kmeansd.result import Column
from kmeansd_kernels.arrays import Floats

_SAMPLED_ROWS = 400
_SAMPLED_CELLS = 100_000
_DAMAGE_ALLOWED = 0.2  # of a numeric column's cells
_REASONS_NAMED = 5
_HOLDS_A_NUMBER = re.compile(r"(?!#).*\d")


@dataclass(slots=True)
class _Finding:
    column: Column
    ingredient: Ingredient | None = None
    warning: str | None = None
    parsed: Floats | None = None

    def left_out(self, reason: str) -> "_Finding":
        self.parsed = None
        self.column["used"], self.column["reason"] = False, reason
        return self


class Survey(NamedTuple):
    recipe: Recipe
    columns: list[Column]
    warnings: list[str]
    parsed: dict[str, Floats]  # numeric columns, so that none is parsed twice


def survey(table: Table, choice: Choice, decimal: str | None, limits: Limits) -> Survey:
    samples = sample_text(table, table.names)
    units = {name: unit for name, cells in samples.items() if (unit := column_roles.shared_unit(cells))}
    samples |= {name: [cell.strip().removesuffix(unit) for cell in samples[name]] for name, unit in units.items()}
    numeric = {name: cells for name, cells in samples.items() if is_mostly_numbers(cells)}
    wanted = {
        name: cells for name, cells in numeric.items() if not choice.reason_against(name) or name == choice.weights
    }
    marks, warnings = ({}, []) if decimal else choose_marks(wanted, table.delimiter)
    ours = column_roles.earlier_results(table.names)

    def examine(place_and_name: tuple[int, str]) -> _Finding:
        place, name = place_and_name
        column = _Column(table, place, name, samples.get(name, []), name in (choice.columns or ()), limits)
        is_numbers = name in numeric or is_numeric(column.cells.type)
        finding = (
            column.as_numbers(marks.get(name, decimal or "."), units.get(name, "")) if is_numbers else column.as_text()
        )
        reason = choice.reason_against(name) or ("earlier result" if name in ours and not column.is_named else None)
        return _Finding(finding.column).left_out(reason) if reason else finding

    findings = map_over(examine, list(enumerate(table.names)), *table.cells.shape)
    if not any(each.column["used"] for each in findings):
        _use_last_resort(findings, table.rows)
    used = {each.ingredient.name: each.ingredient for each in findings if each.ingredient and each.column["used"]}
    ingredients = tuple(used[name] for name in choice.columns or used if name in used)
    width = sum(len(each.features) for each in ingredients)
    warnings += [each.warning for each in findings if each.warning]
    parsed = {each.column["name"]: each.parsed for each in findings if each.parsed is not None}
    return Survey(Recipe("table", width, ingredients), [each.column for each in findings], warnings, parsed)


def sample_text(table: Table, names: list[str]) -> dict[str, list[str]]:
    """Non-blank cells from all over each text column."""
    texts = [name for name in names if is_text(table.cells[name].type)]
    if not texts:
        return {}
    sampled, count = table.cells.select(texts), min(_SAMPLED_ROWS, max(20, _SAMPLED_CELLS // len(texts)))
    if table.rows > count:
        sampled = take_rows(sampled, np.sort(np.random.default_rng(0).choice(table.rows, count, replace=False)))
    return {name: [cell for cell in sampled[name].to_pylist() if cell and not is_blank(cell)] for name in texts}


def is_mostly_numbers(cells: list[str]) -> bool:
    """An empty sample counts, so that a sparse column is parsed in full."""
    some = cells[:: 1 + len(cells) // 40]
    return all(map(is_number, some[:: 1 + len(some) // 4])) or 2 * sum(map(is_number, some)) >= len(some)


def _use_last_resort(findings: list[_Finding], rows: int) -> None:
    """In a single row every number is constant; and where all columns are alike, there is nothing else to go by."""
    usable = [each for each in findings if each.ingredient]
    are_alike = len(usable) == len(findings) and len({each.column["reason"] for each in findings}) == 1
    if not usable or not (rows == 1 or are_alike):
        reasons = "; ".join(
            f"{quoted(each.column['name'])}: {each.column['reason']}" for each in findings[:_REASONS_NAMED]
        )
        raise BadInputError(
            f"The table has no numeric column to cluster ({reasons}). Name the ones to use in 'columns'; "
            "if the file was split wrongly, set 'delimiter'."
        )
    for each in usable:
        each.column["used"] = True
        del each.column["reason"]


@dataclass(slots=True)
class _Column:
    table: Table
    place: int
    name: str
    sample: list[str]
    is_named: bool  # in the `columns` option, which overrides our own judgement
    limits: Limits

    @property
    def cells(self) -> pa.ChunkedArray:
        return self.table.cells.column(self.place)

    def as_numbers(self, decimal: str, unit: str) -> _Finding:
        parsed = column_to_floats(self.cells, decimal, unit)
        is_finite = np.isfinite(parsed)
        values = parsed if is_finite.all() else parsed[is_finite]
        damaged = int(np.isinf(parsed).sum()) if len(values) < len(parsed) else 0
        finding = _Finding(Column(name=self.name, used=True), parsed=parsed if is_text(self.cells.type) else None)
        if not len(values) and not damaged:
            if self.is_named:
                raise BadInputError(f"Column {quoted(self.name)} is empty.")
            return finding.left_out("empty")
        if damaged >= len(values) and is_text(self.cells.type):
            return self.as_text()
        is_mixed = damaged > max(2, _DAMAGE_ALLOWED * (damaged + len(values))) and not self._marks_blanks_by_word()
        if not len(values) or (is_mixed and not self.is_named):
            finding.warning = (
                f"Column {quoted(self.name)} was left out: {damaged:,} of its cells are not numbers. "
                "To use it, with those as blanks, name it in 'columns'."
            )
            return finding.left_out("mixed numbers and text")
        low, high = values.min(), values.max()
        mean = float(low if low == high else values.mean() if max(-low, high) < 1e290 else (values / len(values)).sum())
        finding.column["count"], finding.column["mean"] = len(values), mean
        finding.ingredient = Ingredient(self.name, mean, decimal, unit)
        return finding if self.is_named else self._judged(finding, values, is_constant=low == high)

    def _judged(self, finding: _Finding, values: Floats, is_constant: bool) -> _Finding:
        has_header = bool(self.table.headings)
        if has_header and self.name == f"#{self.place}" and len(values) < self.table.rows / 2:
            return finding.left_out("side notes")
        if is_constant:
            return finding.left_out("constant")
        if column_roles.has_several_currencies(self.sample):
            finding.warning = f"Column {quoted(self.name)} was left out: its amounts are in several currencies."
            return finding.left_out(column_roles.MIXED_UNITS)
        if reason := column_roles.why_not_numbers(self.name, self.place, values, self.sample, has_header):
            return finding.left_out(reason)
        if (
            not has_header
            and self.place == 0
            and self.table.cells.num_columns > 2
            and column_roles.may_be_unnamed_id(values)
        ):
            finding.warning = "The first column has no name, and was used. If it holds ids, name '#0' in 'exclude'."
        return finding

    def _marks_blanks_by_word(self) -> bool:
        """All that is no number is a word or two, such as "unknown" or "#DIV/0!", and no "3+" or "<5"."""
        words = {cell.strip() for cell in self.sample if not is_number(cell)}
        return 0 < len(words) <= 2 and not any(_HOLDS_A_NUMBER.match(word) for word in words)

    def as_text(self) -> _Finding:
        finding, kind = _Finding(Column(name=self.name, used=True)), value_type(self.cells.type)
        is_temporal = pa.types.is_temporal(kind)
        if not (is_text(kind) or is_temporal or pa.types.is_boolean(kind)):
            if self.is_named:
                raise BadInputError(f"Column {quoted(self.name)} holds {str(kind)[:40]}, neither numbers nor text.")
            return finding.left_out("neither numbers nor text")
        if self.is_named:
            finding.ingredient = self._one_hot()
            return finding
        reason = column_roles.DATE if is_temporal else column_roles.why_not_text(self.name, self.sample)
        if reason == column_roles.MIXED_UNITS:
            finding.warning = f"Column {quoted(self.name)} was left out: its numbers are in several units."
        return finding.left_out(reason)

    def _one_hot(self) -> Ingredient:
        tally = pc.value_counts(pa.chunked_array(map(to_words, self.cells.chunks)).drop_null())
        if not 0 < len(tally) <= self.limits.categories:
            raise (TooLargeError if len(tally) else BadInputError)(
                f"Column {quoted(self.name)} has {len(tally):,} distinct values; one-hot encoding takes 1 to "
                f"{self.limits.categories:,}. Leave it out of 'columns'."
            )
        counts = dict(sorted(zip(tally.field(0).to_pylist(), tally.field(1).to_pylist(), strict=True)))
        total = sum(counts.values())
        return Ingredient(self.name, categories=list(counts), shares=[count / total for count in counts.values()])
