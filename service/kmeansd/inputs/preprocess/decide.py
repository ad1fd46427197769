"""The second step in preparing a table: decides which columns become features, and how each is encoded."""

from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from kmeansd.inputs.cells import is_text, value_type
from kmeansd.inputs.preprocess.categories import choose_categories
from kmeansd.inputs.preprocess.dates import ISO_FORMAT, list_fitting_formats
from kmeansd.inputs.preprocess.parse import BOOLEAN_WORDS, ParsedColumn, is_date
from kmeansd.inputs.preprocess.preprocessor import ColumnSpec, Preprocessor
from kmeansd.inputs.preprocess.ratings import score_answers
from kmeansd.inputs.preprocess.selection import Selection
from kmeansd.inputs.sniff import roles
from kmeansd.schema.errors import BadInputError, TooLargeError, quoted
from kmeansd.schema.limits import Limits
from kmeansd.schema.result import Column
from kmeansd_kernels.control import Control

_REASONS_SHOWN = 5


class Decision(NamedTuple):
    """What becomes of one column."""

    spec: ColumnSpec | None = None  # how it would be encoded, if it can be
    reason: str | None = None  # why it is left out; None if it is used
    warning: str | None = None


def learn_preprocessor(
    columns: list[ParsedColumn],
    selection: Selection,
    categories: Literal["auto", "use", "ignore"],
    limits: Limits,
    control: Control,
) -> tuple[Preprocessor, list[Column], list[str]]:
    """Return the preprocessor, the report on each column, and warnings."""
    earlier_results = roles.find_earlier_results([column.name for column in columns])
    decisions: dict[str, Decision] = {}
    reports = []
    for column in columns:
        control.check()
        is_requested = column.name in (selection.columns or ())  # The `columns` option overrides every guess.
        decision = _decide_numeric(column, is_requested) or _decide_text(column, is_requested, limits, control)
        if decision.reason == roles.TEXT and categories != "ignore" and not selection.find_exclusion(column.name):
            decision = _decide_boolean(column, control) or decision
        reports.append(_start_report(column, decision))
        if reason := selection.find_exclusion(column.name):
            decision = Decision(reason=reason)
        elif column.name in earlier_results and not is_requested:
            decision = Decision(reason="earlier result")
        decisions[column.name] = decision
    if categories != "ignore":
        texts = [column for column in columns if decisions[column.name].reason == roles.TEXT]
        numeric = [column for column in columns if not decisions[column.name].reason]
        chosen = choose_categories(texts, numeric, categories, control)
        for column in (each for each in texts if each.name in chosen):
            reason = chosen[column.name]
            spec = None if reason else _learn_encoding(column, limits, control)
            decisions[column.name] = Decision(spec, reason)
    if all(decision.reason for decision in decisions.values()):
        decisions = _use_rejected_columns(decisions, selection, columns[0].table.rows)
    for report in reports:
        if reason := decisions[report["name"]].reason:
            report["used"], report["reason"] = False, reason
        elif (spec := decisions[report["name"]].spec) and spec.scores:
            report["scores"] = dict(spec.scores)
    used = {name: decision.spec for name, decision in decisions.items() if decision.spec and not decision.reason}
    specs = tuple(used[name] for name in selection.columns or used if name in used)
    return (
        Preprocessor("table", sum(spec.n_features for spec in specs), specs),
        reports,
        [decision.warning for decision in decisions.values() if decision.warning],
    )


def _decide_numeric(column: ParsedColumn, is_requested: bool) -> Decision | None:
    """Return None for a column that is not numeric."""
    name, numbers, table = column.name, column.numbers, column.table
    if numbers is None or column.notation is None:
        return None
    if not numbers.n_valid and not numbers.n_damaged:
        if is_requested:
            raise BadInputError(f"Column {quoted(name)} is empty.")
        return Decision(reason="empty")
    if numbers.n_damaged >= numbers.n_valid and is_text(column.cells.type):
        return None
    if not numbers.n_valid or (not is_requested and roles.is_mixed_with_text(numbers, column.sample)):
        if roles.is_named_as_code(name):
            return Decision(reason=roles.CODE, warning=_describe_guess(name, roles.CODE))
        return Decision(
            reason="mixed numbers and text",
            warning=f"Column {quoted(name)} was left out: {numbers.n_damaged:,} of its cells are not numbers. "
            "To use it, with those as blanks, choose it in 'columns'.",
        )
    spec = ColumnSpec(
        name, numbers.mean, column.notation.decimal, column.notation.unit, missing=column.codes, reads_magnitudes=True
    )
    if is_requested or column.degrees:  # Places along one parallel still need their latitude.
        return Decision(spec)
    role, is_guess = roles.classify_numbers(name, column.index, numbers, column.sample, bool(table.headings))
    if role == roles.MIXED_UNITS:
        return Decision(spec, role, f"Column {quoted(name)} was left out: its amounts are in several currencies.")
    if is_guess:
        return Decision(spec, role, _describe_guess(name, role))
    is_unnamed_first = not table.headings and column.index == 0 and table.cells.num_columns > 2
    if not role and is_unnamed_first and roles.may_be_unnamed_id(numbers):
        warning = "The first column has no name, and was used. If it holds ids, exclude it: it is '#0'."
        return Decision(spec, warning=warning)
    return Decision(spec, role)


def _describe_guess(name: str, role: str | None) -> str:
    return f"Column {quoted(name)} looks like a {role}, and was left out. To use it, choose it in 'columns'."


def _decide_text(column: ParsedColumn, is_requested: bool, limits: Limits, control: Control) -> Decision:
    name, dtype = column.name, value_type(column.cells.type)
    is_temporal = is_date(dtype)
    if not (is_text(dtype) or is_temporal or pa.types.is_boolean(dtype)):
        if is_requested:
            raise BadInputError(f"Column {quoted(name)} holds {str(dtype)[:40]}, neither numbers nor text.")
        return Decision(reason="neither numbers nor text")
    role = roles.DATE if is_temporal else roles.classify_text(name, column.sample)
    if is_requested:
        as_date = _decide_date(column, control) if role == roles.DATE else None
        return as_date or Decision(_learn_encoding(column, limits, control))
    if role == roles.MIXED_UNITS:
        return Decision(reason=role, warning=f"Column {quoted(name)} was left out: its numbers are in several units.")
    return Decision(reason=role)


def _decide_boolean(column: ParsedColumn, control: Control) -> Decision | None:
    """Return None unless the column holds true and false."""
    is_spelt = bool(column.sample) and all(cell.lower() in BOOLEAN_WORDS for cell in column.sample)
    if not (is_spelt or pa.types.is_boolean(value_type(column.cells.type))):
        return None
    numbers = column.parse_booleans(control)
    if not numbers.n_valid:
        return Decision(reason="empty")
    spec = ColumnSpec(column.name, numbers.mean, is_boolean=True)
    return Decision(spec, "constant" if numbers.low == numbers.high else None)


def _decide_date(column: ParsedColumn, control: Control) -> Decision | None:
    """Return None for text in no known format."""
    formats = list_fitting_formats(pa.array(column.sample)) if column.sample else [ISO_FORMAT]
    if not formats:
        return None
    numbers = column.parse_dates(formats[0], control)
    for other in formats[1:]:  # Rows outside the sample may settle it.
        if (by_other := column.parse_dates(other, control)).n_valid != numbers.n_valid:
            formats = [other if by_other.n_valid > numbers.n_valid else formats[0]]
        numbers = column.parse_dates(formats[0], control)
    if not numbers.n_valid:
        raise BadInputError(f"Column {quoted(column.name)} is empty.")
    warning = f"The dates in {quoted(column.name)} were read with the day first. Write them as 2024-01-31 to be sure."
    spec = ColumnSpec(column.name, numbers.mean, date_format=formats[0])
    return Decision(spec, warning=warning if len(formats) > 1 else None)


def _learn_encoding(column: ParsedColumn, limits: Limits, control: Control) -> ColumnSpec:
    """Score a rating scale, and encode any other text as one-hot."""
    name, (values, codes) = column.name, column.parse_categories(control)
    if not 0 < len(values) <= limits.categories:
        raise (TooLargeError if len(values) else BadInputError)(
            f"Column {quoted(name)} has {len(values):,} distinct values; one-hot encoding takes 1 to "
            f"{limits.categories:,}. Leave it out of 'columns'."
        )
    if scores := score_answers(values.to_pylist()):
        return ColumnSpec(name, column.parse_scores(scores, control).mean, scores=scores)
    counts = np.bincount(codes[codes >= 0])
    shares = dict(sorted(zip(values.to_pylist(), (counts / counts.sum()).tolist(), strict=True)))
    return ColumnSpec(name, categories=list(shares), shares=list(shares.values()))


def _use_rejected_columns(decisions: dict[str, Decision], selection: Selection, n_rows: int) -> dict[str, Decision]:
    """Overrule the guesses that left no feature, if there is one row or all columns have one role. Else refuse."""
    usable = {name: Decision(decision.spec) for name, decision in decisions.items() if decision.spec}
    offered = [decision.reason for name, decision in decisions.items() if not selection.find_exclusion(name)]
    are_alike = len(usable) == len(offered) and len(set(offered)) == 1
    if usable and (n_rows == 1 or are_alike):
        return decisions | usable
    reasons = "; ".join(f"{quoted(name)}: {decisions[name].reason}" for name in islice(decisions, _REASONS_SHOWN))
    raise BadInputError(
        f"The table has no numeric column to cluster ({reasons}). Choose the ones to use in 'columns'; "
        "if the file was split wrongly, set 'delimiter'."
    )


def _start_report(column: ParsedColumn, decision: Decision) -> Column:
    """A numeric column has its statistics reported even if it is left out."""
    if column.numbers and decision.spec and decision.spec.categories is None:
        report = Column(name=column.name, used=True, count=column.numbers.n_valid, mean=column.numbers.mean)
        if column.found_codes:
            report["missing"] = column.found_codes
        return report
    return Column(name=column.name, used=True)
