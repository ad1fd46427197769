"""Chooses the text columns that become features where `columns` does not name them."""

from typing import Literal

import numpy as np

from kmeansd.inputs.preprocess import thresholds
from kmeansd.inputs.preprocess.parse import ParsedColumn
from kmeansd_kernels.arrays import Indices
from kmeansd_kernels.control import Control

_SAMPLED_ROWS = 10_000
_NEIGHBOURS = 25  # A column is compared with this many on each side, so that the time is linear in the width.
_QUARTILES = (0.25, 0.5, 0.75)
_MAX_DISTINCT_SHARE = 0.7  # of the rows; a column with more values names them

UNRELATED = "unrelated to the other columns"


def may_have_few_values(sample: list[str]) -> bool:
    return len({cell.lower() for cell in set(sample)}) <= thresholds.FEW_CATEGORIES


def choose_categories(
    texts: list[ParsedColumn], numeric: list[ParsedColumn], mode: Literal["auto", "use"], control: Control
) -> dict[str, str | None]:
    """Return None for each text column to use, and a reason for each that is left out for more than being text."""
    needed = len(numeric) + 1 if mode == "auto" else 1
    texts = [column for column in texts if may_have_few_values(column.sample)]
    if len(texts) >= needed:  # Only then are whole columns read.
        texts = [column for column in texts if _has_few_values(column, control)]
    if len(texts) < needed:
        return {}
    if mode == "use" or texts[0].table.rows < thresholds.MIN_ROWS_TO_JUDGE:
        return dict.fromkeys(column.name for column in texts)
    related = _find_related(texts, numeric, control)
    return {column.name: None if column.name in related or not (related or numeric) else UNRELATED for column in texts}


def _has_few_values(column: ParsedColumn, control: Control) -> bool:
    values, codes = column.parse_categories(control)
    return 1 < len(values) <= min(thresholds.FEW_CATEGORIES, _MAX_DISTINCT_SHARE * np.count_nonzero(codes >= 0))


def _find_related(texts: list[ParsedColumn], numeric: list[ParsedColumn], control: Control) -> set[str]:
    n_rows = texts[0].table.rows
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _SAMPLED_ROWS), replace=False)
    coded = [column.parse_categories(control).codes[rows].astype(np.intp) for column in texts]
    binned = [_bin_by_quartile(column, rows) for column in numeric[: 2 * _NEIGHBOURS]]
    related = set()
    for index, column in enumerate(texts):
        control.check()
        others = coded[max(index - _NEIGHBOURS, 0) : index] + coded[index + 1 : index + 1 + _NEIGHBOURS] + binned
        if any(_are_related(coded[index], other) for other in others):
            related.add(column.name)
    return related


def _bin_by_quartile(column: ParsedColumn, rows: Indices) -> Indices:
    """A value that is itself a quartile has a bin of its own, which keeps the two values of a flag apart."""
    assert column.numbers
    values = column.numbers.floats[rows]
    is_known = np.isfinite(values)
    edges = np.quantile(values[is_known], _QUARTILES, method="lower") if is_known.any() else np.zeros(1)
    bins = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
    return np.where(is_known, bins, -1)


def _are_related(first: Indices, second: Indices) -> bool:
    """Run a G-test of independence on the rows that have both, with Wilson and Hilferty's normal approximation."""
    width = int(second.max()) + 2
    counts = np.bincount((first + 1) * width + second + 1, minlength=(first.max() + 2) * width).reshape(-1, width)
    counts = counts[1:, 1:]
    by_first, by_second, total = counts.sum(axis=1), counts.sum(axis=0), counts.sum()
    freedom = (np.count_nonzero(by_first) - 1) * (np.count_nonzero(by_second) - 1)
    if not total or not freedom:
        return False
    seen = counts > 0
    g = max(2 * np.sum(counts[seen] * np.log(counts[seen] * total / np.outer(by_first, by_second)[seen])), 0)
    variance = 2 / (9 * freedom)
    score = (np.cbrt(g / freedom) - 1 + variance) / np.sqrt(variance)
    return bool(score > thresholds.RELATED_SCORE and g - freedom > thresholds.RELATED_G_PER_ROW * total)
