"""Looks over a table's columns, and writes the preprocessor: which are used, and how."""

from typing import NamedTuple

from kmeansd.inputs.columns import roles
from kmeansd.inputs.columns.cells import is_numeric, sample_text
from kmeansd.inputs.columns.decimal_marks import choose_marks
from kmeansd.inputs.columns.findings import Examiner, Finding
from kmeansd.inputs.columns.measures import Measure, measure_columns
from kmeansd.inputs.columns.names import Choice
from kmeansd.inputs.columns.numbers import Notation
from kmeansd.inputs.columns.spelling import is_mostly_numbers
from kmeansd.inputs.preprocess.preprocessor import Preprocessor
from kmeansd.inputs.source import Table
from kmeansd.schema.errors import BadInputError, quoted
from kmeansd.schema.limits import Limits
from kmeansd.schema.result import Column
from kmeansd_kernels.control import Control

_REASONS_NAMED = 5


class Survey(NamedTuple):
    preprocessor: Preprocessor
    columns: list[Column]
    warnings: list[str]
    measures: dict[str, Measure]  # of the numeric ingredients, so that none is parsed twice


def survey(table: Table, choice: Choice, decimal: str | None, limits: Limits, control: Control) -> Survey:
    names = table.names
    samples = sample_text(table.cells, names)
    notations, warnings = _notations(table, samples, choice, decimal, control)
    measures = measure_columns(table.cells, notations, control)
    ours, findings = roles.earlier_results(names), []
    for place, name in enumerate(names):
        control.check()
        column = Examiner(table, place, name, samples.get(name, []), name in (choice.columns or ()), limits, control)
        finding = column.as_numbers(measures[name], notations[name]) if name in measures else column.as_text()
        reason = choice.reason_against(name) or ("earlier result" if name in ours and not column.is_named else None)
        findings.append(Finding(finding.column).left_out(reason) if reason else finding)
    if not any(each.column["used"] for each in findings):
        _use_last_resort(findings, table.rows)
    used = {each.ingredient.name: each.ingredient for each in findings if each.ingredient and each.column["used"]}
    ingredients = tuple(used[name] for name in choice.columns or used if name in used)
    return Survey(
        Preprocessor("table", sum(each.width for each in ingredients), ingredients),
        [each.column for each in findings],
        warnings + [each.warning for each in findings if each.warning],
        {each.name: measures[each.name] for each in ingredients if each.categories is None},
    )


def _notations(
    table: Table, samples: dict[str, list[str]], choice: Choice, decimal: str | None, control: Control
) -> tuple[dict[str, Notation], list[str]]:
    """Of the columns that seem to hold numbers, with warnings. Their units are taken off `samples`."""
    units = {name: unit for name, cells in samples.items() if (unit := roles.shared_unit(cells))}
    samples |= {name: [cell.removesuffix(unit).rstrip() for cell in samples[name]] for name, unit in units.items()}
    control.check()
    texts = {name: cells for name, cells in samples.items() if is_mostly_numbers(cells)}
    wanted = {name: cells for name, cells in texts.items() if not choice.reason_against(name) or name == choice.weights}
    control.check()
    marks, warnings = ({}, []) if decimal else choose_marks(wanted, table.delimiter)
    kinds = zip(table.names, table.cells.schema.types, strict=True)
    numeric = (name for name, kind in kinds if name in texts or is_numeric(kind))
    return {name: Notation(marks.get(name, decimal or "."), units.get(name, "")) for name in numeric}, warnings


def _use_last_resort(findings: list[Finding], rows: int) -> None:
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
