"""Describes clusters by a table's own cells: the values of its categories, its words, and the names of its rows."""

import numpy as np
import pyarrow as pa

from kmeansd.inputs.cells import encode_categories
from kmeansd.inputs.preprocess.parse import ParsedColumn
from kmeansd.inputs.source import Table
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.outputs.profile import columns
from kmeansd.outputs.profile.findings import Findings
from kmeansd.outputs.profile.traits import Moments, count_blank_rows
from kmeansd.outputs.profile.words import find_distinctive_words
from kmeansd.outputs.wording import list_feature_names, shortened
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.result import CommonValue
from kmeansd_kernels.arrays import Floats, Indices, Numbers

_MAX_VALUES, _MAX_ENCODED_COLUMNS = 5, 100
_CLEAR_EXCESS = 0.2  # a value's share of a cluster, less its share of all rows
_EXAMPLE_LETTERS = 60
_MIN_WORDS_IN_PROSE = 2.5  # a cell, on average; names of people and places have fewer


def describe_by_cells(
    table: Table, outcome: AnyOutcome, moments: Moments, typical_rows: list[list[int]], findings: list[Findings]
) -> set[str]:
    """Add to each cluster's findings, and return the features that now need no describing by their means."""
    prepared, control = outcome.prepared, outcome.control
    left_out = columns.sort_left_out_columns(table, prepared, control)
    specs, features = prepared.preprocessor.column_specs, list_feature_names(prepared)
    described = {feature for spec in specs if spec.is_text for feature in spec.features}
    for name in columns.list_encoded_columns(table, prepared)[:_MAX_ENCODED_COLUMNS] + left_out.categorical:
        _count_values(name, *encode_categories(table.cells[name], control), outcome, findings)
    for name in filter(table.names.__contains__, columns.list_possible_codes(prepared, moments.deviations)):
        values, codes = encode_categories(table.cells[name], control)
        if prepared.blanks is not None:  # A code for a missing value is no value.
            codes[prepared.blanks[:, features.index(name)]] = -1
        if np.count_nonzero(np.bincount(codes + 1)[1:]) <= columns.MAX_CODES:
            _count_values(name, values, codes, outcome, findings)
            described.add(name)
    naming = left_out.naming
    if columns.holds_embeddings(prepared) and left_out.texts:
        text = max(left_out.texts, key=_count_words_per_cell)
        if _count_words_per_cell(text) >= _MIN_WORDS_IN_PROSE:
            naming = text.name
            for found, words in zip(findings, find_distinctive_words(table.cells[naming], outcome), strict=False):
                found.words = words
        # The coordinates of a vector mean nothing one by one, but numbered columns may be a survey's questions.
        if naming == text.name and (prepared.preprocessor.vectors or any(found.words for found in findings)):
            described.update(features)
    for found, rows in cancellable(zip(findings, typical_rows, strict=True), control):
        found.common_values = sorted(found.common_values, key=_measure_excess, reverse=True)[:_MAX_VALUES]
        found.distinctive_values.sort(key=_measure_excess, reverse=True)
        found.examples = _read_examples(table.cells[naming], rows) if naming else []
        found.example_column = naming
    has_values = all(found.distinctive_values for found in findings)
    if has_values and prepared.preprocessor.vectors and columns.holds_embeddings(prepared):
        described.update(features)
    return described


def _count_values(name: str, values: pa.Array, codes: Indices, outcome: AnyOutcome, findings: list[Findings]) -> None:
    """Note each cluster's commonest value in one column, and the most over-represented if that is clearly so."""
    labels, is_known = outcome.labels, codes >= 0
    sizes = np.bincount(labels, minlength=outcome.result.k) - count_blank_rows(outcome)
    if outcome.prepared.blank_rows is not None:
        is_known[outcome.prepared.blank_rows] = False
    pairs, counts = np.unique((labels.astype(np.int64) * len(values) + codes)[is_known], return_counts=True)
    clusters, kinds = np.divmod(pairs, max(len(values), 1))
    shares, overall = counts / sizes[clusters], np.bincount(kinds, counts)[kinds] / sizes.sum()

    def find_largest(scores: Floats, is_eligible: Numbers) -> list[tuple[Findings, CommonValue]]:
        outcome.control.check()
        eligible = np.flatnonzero(is_eligible & (clusters < len(findings)))
        ranked = eligible[np.lexsort((-scores[eligible], clusters[eligible]))]
        best = ranked[np.unique(clusters[ranked], return_index=True)[1]]
        texts = values.take(kinds[best]).to_pylist()
        return [
            (findings[cluster], CommonValue(column=name, value=text, share=share, overall_share=overall_share))
            for cluster, text, share, overall_share in zip(
                clusters[best].tolist(), texts, shares[best].tolist(), overall[best].tolist(), strict=True
            )
        ]

    for found, value in find_largest(shares, counts > 0):
        found.common_values.append(value)
    for found, value in find_largest(shares - overall, shares - overall >= _CLEAR_EXCESS):
        found.distinctive_values.append(value)


def _measure_excess(value: CommonValue) -> float:
    return value["share"] - value["overall_share"]


def _count_words_per_cell(column: ParsedColumn) -> float:
    """A script without spaces has a word in about two letters."""
    words = sum(len(cell.split()) + sum(letter >= "\u2e80" for letter in cell[:200]) / 2 for cell in column.sample)
    return words / max(len(column.sample), 1)


def _read_examples(cells: pa.ChunkedArray, rows: list[int]) -> list[str]:
    return [shortened(str(cells[row]), _EXAMPLE_LETTERS) for row in rows if cells[row].is_valid]
