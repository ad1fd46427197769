"""Warns where new rows are unlike those that a model was fitted on.

Only values outside the fitted ranges count, never a change of mix within them, so that a part of the model's own data,
such as one segment's rows or the top of a sorted file, raises no alarm.
"""

from collections.abc import Iterator
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np

from kmeansd.inputs.preprocess.preprocessor import Prepared
from kmeansd.inputs.source import Sparse, Table
from kmeansd.model import Model, thresholds
from kmeansd.model.baseline import Baseline, FeatureStatistics
from kmeansd.model.changed_values import Change, find_changes, find_far, is_significant
from kmeansd.model.sampling import compares_directions, tolerate_blanks
from kmeansd.schema.errors import counted, quoted, suggestion
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.control import Control

_COLUMNS_SHOWN, _MORE_NAMES_SHOWN = 5, 10
_MAX_NEW_COLUMNS = 100  # that are searched for misspelt keys
_MIN_LIKENESS = 0.7  # of a misspelt name, by difflib
_NO_BASELINE = (
    "This model is from kmeansd 0.1.0 and has no record of the rows that it was fitted on, so new rows are not "
    "compared with them, and it gives no anomaly scores. To add one, refit it on those rows with 'start_from'."
)


class _Column(NamedTuple):
    name: str
    feature: int  # its first


def list_lacks(model: Model) -> list[str]:
    return [] if model.baseline or model.preprocessor.kind == "image" else [_NO_BASELINE]


def find_far_rows(rows: Numbers, model: Model) -> list[bool]:
    """Tell which rows of a matrix would get a warning if each were sent alone."""
    if not (baseline := model.baseline) or not (usual := baseline.features):
        return [False] * len(rows)
    is_far: list[bool] = np.logical_or.reduce(find_far(rows, usual), axis=1).tolist()
    return is_far


def describe_drift(prepared: Prepared, model: Model, distances: Floats, control: Control) -> list[str]:
    if not (baseline := model.baseline):
        return describe_empty_columns(prepared) + list_lacks(model)
    warnings = []
    if (usual := baseline.features) and not isinstance(prepared.source, Sparse):
        if changes := find_changes(prepared, model, baseline, distances, control):
            warnings += _describe_changes(changes, prepared, model, usual)
        if prepared.blanks is not None:
            warnings += _describe_blanks(prepared, baseline, usual, control)
    return warnings or _describe_distances(distances, model, baseline)


def describe_empty_columns(prepared: Prepared) -> list[str]:
    """This needs no baseline, and serves a fit from a model too."""
    if prepared.blanks is None:
        return []
    is_empty = np.asarray(prepared.blanks.all(axis=0))
    names = [name for name, feature in _list_columns(prepared) if is_empty[feature]]
    return _limit({name: _describe_empty(name) for name in names if not _is_told(name, prepared)}, "no values")


def _describe_empty(name: str) -> str:
    return f"Column {quoted(name)} has no values, so the model's estimates stand in for them."


def _is_told(name: str, prepared: Prepared) -> bool:
    """Damaged cells are read as blanks, and have a warning of their own."""
    return any(warning.startswith(f"Column {quoted(name)} has ") for warning in prepared.warnings)


def _list_columns(prepared: Prepared) -> list[_Column]:
    """A matrix's columns are named by their position, unless it came as a table."""
    preprocessor = prepared.preprocessor
    if specs := preprocessor.column_specs:
        return list(
            map(_Column, (spec.name for spec in specs), accumulate((each.n_features for each in specs), initial=0))
        )
    names = [column["name"] for column in prepared.columns or () if column["used"]]
    names = names if len(names) == preprocessor.width else preprocessor.feature_names
    return list(map(_Column, names, range(len(names))))


def _limit(warnings: dict[str, str], fault: str) -> list[str]:
    """Keep the first few columns' warnings, and name the rest in one."""
    shown, rest = list(islice(warnings.values(), _COLUMNS_SHOWN)), list(warnings)[_COLUMNS_SHOWN:]
    if rest:
        names = ", ".join(map(quoted, rest[:_MORE_NAMES_SHOWN])) + ", ..." * (len(rest) > _MORE_NAMES_SHOWN)
        shown.append(f"Found {fault} in {counted(len(rest), 'more column')}: {names}.")
    return shown


def _describe_changes(
    changes: dict[int, Change], prepared: Prepared, model: Model, usual: FeatureStatistics
) -> list[str]:
    names = prepared.preprocessor.features or [column.name for column in _list_columns(prepared)]
    warnings = {}
    for feature, (share, row, value) in sorted(changes.items(), key=lambda each: (-each[1].share, each[0])):
        low, high, least = usual.low[feature], usual.high[feature], usual.least[feature]
        extent = f" in {share:.0%} of rows" if prepared.source.rows > 1 and share >= 0.01 else ""
        fitted = f"at least {least:,.10g}, or 0" if low <= value <= high else f"from {low:,.10g} to {high:,.10g}"
        warnings[names[feature]] = (
            f"Column {quoted(names[feature])} is unlike what the model was fitted on{extent}: row {row} (counted from "
            f"0) has {value:,.10g}{' at unit length' * compares_directions(model)}, where nearly all were {fitted}. "
            "Check its units."
        )
    return _limit(warnings, "such values")


def _describe_blanks(prepared: Prepared, baseline: Baseline, usual: FeatureStatistics, control: Control) -> list[str]:
    """Rows with nothing but blanks have a warning of their own, and count neither here nor in the baseline."""
    assert prepared.blanks is not None
    n_empty = 0 if prepared.blank_rows is None else len(prepared.blank_rows)
    n_rows, n_blank = len(prepared.blanks) - n_empty, prepared.blanks.sum(axis=0) - n_empty
    columns = [column for column in _list_columns(prepared) if n_blank[column.feature]]
    warnings = dict(_find_misspelt_keys(prepared, columns, baseline, control))
    share, share_before = n_blank / max(n_rows, 1), usual.n_blank / baseline.n_rows
    if (is_changed := n_blank - n_rows * tolerate_blanks(share_before) > usual.excess_blanks).any():
        is_new = share - share_before == 1
        is_changed &= is_new | is_significant(n_blank, n_rows, usual.n_blank, baseline.n_rows, len(share))
    for name, feature in columns:
        if is_changed[feature] and name not in warnings and not _is_told(name, prepared):
            warnings[name] = _describe_share_of_blanks(name, share[feature], share_before[feature])
    return _limit(warnings, "new blanks")


def _describe_share_of_blanks(name: str, share: float, share_before: float) -> str:
    if share == 1:
        return _describe_empty(name)
    return (
        f"Column {quoted(name)} is blank in {share:.0%} of rows, against {share_before:.0%} when the model was "
        "fitted. The model's estimates stand in for the blanks."
    )


def _find_misspelt_keys(
    prepared: Prepared, columns: list[_Column], baseline: Baseline, control: Control
) -> Iterator[tuple[str, str]]:
    """A misspelt key makes a column that the fit never had, with values only in rows where the right one is blank.

    That may be chance if every row has a value in it, so its name must then be alike too.
    """
    table, blanks, known = prepared.source, prepared.blanks, set(baseline.unused_columns)
    assert isinstance(table, Table)
    assert blanks is not None
    new = (each["name"] for each in prepared.columns or () if not each["used"] and each["name"] not in known)
    for other in islice(new, _MAX_NEW_COLUMNS if columns else 0):
        control.check()
        rows: Indices = np.flatnonzero(table.cells[other].is_valid())
        if not len(rows):
            continue
        names = [name for name, feature in columns if blanks[rows[0], feature] and blanks[rows, feature].all()]
        alike = [name for name in names if suggestion(other, [name], _MIN_LIKENESS)]
        for name in alike or (names if len(rows) < table.rows and len(names) == 1 else ()):
            warning = (
                f"Column {quoted(name)} is blank in {counted(len(rows), 'row')} with {quoted(other)} instead, such as "
                f"row {rows[0]} (counted from 0). If that name is misspelt, mend it: the model's estimates stood in."
            )
            yield name, warning


def _describe_distances(distances: Floats, model: Model, baseline: Baseline) -> list[str]:
    """Rows can be new as a whole though no one column is, as are another model's embeddings."""
    n_rows, n_before = len(distances), baseline.n_rows // 100
    n_distant = np.count_nonzero(distances > thresholds.DISTANT_RADII * baseline.radius)
    if n_distant <= n_before + 1 or n_distant < thresholds.MIN_DISTANT_SHARE * n_rows:
        return []
    if (
        model.preprocessor.kind == "image"
        or min(np.median(model.counts), baseline.n_rows) < thresholds.MIN_ROWS_PER_CENTER
    ):
        return []
    if not is_significant(np.array([n_distant]), n_rows, np.array([n_before]), baseline.n_rows, 1)[0]:
        return []
    return [
        f"{n_distant / n_rows:.0%} of rows lie farther from every centre than 99% of those that the model was fitted "
        "on. Check that they were made in the same way."
    ]
