"""What one column of a table is good for: a number, categories, or nothing, and then why."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from kmeansd.inputs.columns import roles
from kmeansd.inputs.columns.cells import categories_of, is_text, value_type
from kmeansd.inputs.columns.measures import Measure
from kmeansd.inputs.columns.numbers import Notation
from kmeansd.inputs.columns.spelling import is_number
from kmeansd.inputs.preprocess.preprocessor import ColumnSpec
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, TooLargeError, quoted
from kmeansd.schema.limits import Limits
from kmeansd.schema.result import Column
from kmeansd_kernels.control import Control

_DAMAGE_ALLOWED = 0.2  # of a numeric column's cells
_HOLDS_A_NUMBER = re.compile(r"(?!#).*\d")


@dataclass(slots=True)
class Finding:
    column: Column
    ingredient: ColumnSpec | None = None
    warning: str | None = None

    def left_out(self, reason: str) -> Self:
        self.column["used"], self.column["reason"] = False, reason
        return self


@dataclass(slots=True)
class Examiner:
    table: Table
    place: int
    name: str
    sample: list[str]
    is_named: bool  # in the `columns` option, which overrides our own judgement
    limits: Limits
    control: Control

    @property
    def cells(self) -> pa.ChunkedArray:
        return self.table.cells.column(self.place)

    def as_numbers(self, measure: Measure, notation: Notation) -> Finding:
        finding, known, damaged = Finding(Column(name=self.name, used=True)), measure.known, measure.damaged
        if not known and not damaged:
            if self.is_named:
                raise BadInputError(f"Column {quoted(self.name)} is empty.")
            return finding.left_out("empty")
        if damaged >= known and is_text(self.cells.type):
            return self.as_text()
        is_mixed = damaged > max(2, _DAMAGE_ALLOWED * (damaged + known)) and not self._marks_blanks_by_word()
        if not known or (is_mixed and not self.is_named):
            finding.warning = (
                f"Column {quoted(self.name)} was left out: {damaged:,} of its cells are not numbers. "
                "To use it, with those as blanks, name it in 'columns'."
            )
            return finding.left_out("mixed numbers and text")
        finding.column["count"], finding.column["mean"] = known, measure.mean
        finding.ingredient = ColumnSpec(self.name, measure.mean, *notation)
        return finding if self.is_named else self._judged(finding, measure)

    def _judged(self, finding: Finding, measure: Measure) -> Finding:
        has_header = bool(self.table.headings)
        if has_header and measure.known < len(measure.floats) / 2 and self.name == f"#{self.place}":
            return finding.left_out("side notes")
        if measure.low == measure.high:
            return finding.left_out("constant")
        if roles.has_several_currencies(self.sample):
            finding.warning = f"Column {quoted(self.name)} was left out: its amounts are in several currencies."
            return finding.left_out(roles.MIXED_UNITS)
        if reason := roles.why_not_numbers(self.name, self.place, measure, self.sample, has_header):
            return finding.left_out(reason)
        is_unnamed_first = not has_header and self.place == 0 and self.table.cells.num_columns > 2
        if is_unnamed_first and roles.may_be_unnamed_id(measure):
            finding.warning = "The first column has no name, and was used. If it holds ids, name '#0' in 'exclude'."
        return finding

    def _marks_blanks_by_word(self) -> bool:
        """All that is no number is a word or two, such as "unknown" or "#DIV/0!", and no "3+" or "<5"."""
        words = {cell for cell in self.sample if not is_number(cell)}
        return 0 < len(words) <= 2 and not any(_HOLDS_A_NUMBER.match(word) for word in words)

    def as_text(self) -> Finding:
        finding, kind = Finding(Column(name=self.name, used=True)), value_type(self.cells.type)
        is_temporal = pa.types.is_temporal(kind)
        if not (is_text(kind) or is_temporal or pa.types.is_boolean(kind)):
            if self.is_named:
                raise BadInputError(f"Column {quoted(self.name)} holds {str(kind)[:40]}, neither numbers nor text.")
            return finding.left_out("neither numbers nor text")
        if self.is_named:
            finding.ingredient = self._one_hot()
            return finding
        reason = roles.DATE if is_temporal else roles.why_not_text(self.name, self.sample)
        if reason == roles.MIXED_UNITS:
            finding.warning = f"Column {quoted(self.name)} was left out: its numbers are in several units."
        return finding.left_out(reason)

    def _one_hot(self) -> ColumnSpec:
        words, codes = categories_of(self.cells, self.control)
        if not 0 < len(words) <= self.limits.categories:
            raise (TooLargeError if len(words) else BadInputError)(
                f"Column {quoted(self.name)} has {len(words):,} distinct values; one-hot encoding takes 1 to "
                f"{self.limits.categories:,}. Leave it out of 'columns'."
            )
        counts = np.bincount(codes[codes >= 0])
        shares = dict(sorted(zip(words.to_pylist(), (counts / counts.sum()).tolist(), strict=True)))
        return ColumnSpec(self.name, categories=list(shares), shares=list(shares.values()))
