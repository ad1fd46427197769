"""A finished fit as a file, so that it can be written in any output later. Its model is stored beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from kmeansd.inputs.preprocess.prepare import prepare
from kmeansd.inputs.source import Picture, Source
from kmeansd.model import Model
from kmeansd.outputs.outcome import Outcome
from kmeansd.runtime.archive import check_version, pack_into, unpack
from kmeansd.runtime.cancellation import cancellable, cancellable_file
from kmeansd.schema.errors import kernel_errors_translated
from kmeansd.schema.options import Options
from kmeansd.schema.result import Result
from kmeansd_kernels import engine
from kmeansd_kernels.control import Control
from kmeansd_kernels.result import Snapshot

_VERSION = 2
_DRAWN, _HISTORY, _PATH = "drawn_", "history_", "drawn_path_"
_PATH_PRICES = "drawn_prices"
_PATH_ARRAYS = ("iterations", "errors", "sizes", "centroids")
_COPIES_OF_ARRAYS = 5  # a float's 8 bytes, and up to 28 of text
_COPIES_OF_FIELDS = 8  # the text, the parser's tree, Python's floats, and the text again
_LABELS_IN_FIELDS_BYTES = 2**25  # a projection's labels are so short as text that they grow three times as much
_STEP_BYTES = 800  # the Python objects for a step of a history


def save_outcome(outcome: Outcome[Result], path: Path) -> None:
    """Store the result's fields, and under `drawn_` what other outputs draw on. A history is kept as arrays."""
    stored = outcome.result.to_dict() | {"version": _VERSION, "drawn_distances": outcome.distances}
    stored |= {"start": None, "history": None}
    if isinstance(outcome.prepared.source, Picture):
        stored["drawn_labels"] = outcome.labels
    if outcome.path:
        stored |= _pack_path(outcome.path, _PATH if outcome.result.start is None else _HISTORY)
    with path.open("wb") as file:
        pack_into(file, stored, outcome.control)


def memory_to_load(path: Path, with_drawn: bool) -> int:
    """Return the bytes that `load_outcome` takes, or else `load_result` and writing it as `json` or `npz`."""
    with ZipFile(path) as archive:
        sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}
    fields, steps = sizes.pop("fields"), sizes.get(f"{_HISTORY}errors", 0) // 8
    needed = _COPIES_OF_FIELDS * fields + min(2 * _COPIES_OF_FIELDS * fields, _LABELS_IN_FIELDS_BYTES)
    needed += _STEP_BYTES * steps
    if with_drawn:
        return needed + sum(sizes.values())
    arrays = sum(size for name, size in sizes.items() if not name.startswith(_DRAWN))
    return needed + _COPIES_OF_ARRAYS * (arrays + sizes.get(f"{_HISTORY}centroids", 0))  # NPZ holds that text twice


def load_result(path: Path, control: Control | None = None) -> Result:
    """Load enough for `json` and `npz`, which works even after the input is deleted."""
    return _load(path, control or Control(), _DRAWN)[0]


def load_outcome(
    path: Path, model: Model, source: Source, options: Options, control: Control | None = None
) -> Outcome[Result]:
    control = control or Control()
    result, stored, snapshots = _load(path, control)
    prepared = prepare(source, options, model.preprocessor, control=control)
    labels = stored.get("drawn_labels", result.labels)
    return Outcome(
        result, prepared, model, labels, stored["drawn_distances"], control, snapshots, predict=engine.predict
    )


def _load(path: Path, control: Control, *skipped: str) -> tuple[Result, dict[str, Any], list[Snapshot]]:
    with path.open("rb") as file, kernel_errors_translated():
        stored = unpack(cancellable_file(file, control), skipped)
        check_version(stored, _VERSION, "result")
        result, snapshots = Result.from_dict(stored), list(cancellable(_unpack_path(stored), control))
        if f"{_HISTORY}errors" in stored:
            result.set_history(cancellable(snapshots, control))
    return result, stored, snapshots


def _pack_path(path: list[Snapshot], prefix: str) -> dict[str, Any]:
    arrays = (
        np.array([each.iteration for each in path]),
        np.array([each.error for each in path], np.float64),  # NaN where none was measured
        np.array([len(each.centroids) for each in path]),
        np.concatenate([each.centroids for each in path]),
    )
    packed = {prefix + name: array for name, array in zip(_PATH_ARRAYS, arrays, strict=True)}
    prices = [each.prices for each in path if each.prices is not None]
    return packed | ({_PATH_PRICES: np.concatenate(prices)} if prices else {})


def _unpack_path(stored: dict[str, Any]) -> Iterator[Snapshot]:
    for prefix in (_HISTORY, _PATH):
        if f"{prefix}errors" in stored:
            iterations, errors, sizes, centroids = (stored[prefix + name] for name in _PATH_ARRAYS)
            for iteration, error, size, end in zip(iterations, errors, sizes, sizes.cumsum(), strict=True):
                own, measured = slice(end - size, end), None if np.isnan(error) else float(error)
                prices = stored[_PATH_PRICES][own] if _PATH_PRICES in stored else None
                yield Snapshot(int(iteration), centroids[own], measured, prices)
    for prefix in ("", _DRAWN):  # format 1 has them among the fields
        if history := stored.get(f"{prefix}history"):
            for iteration, step in enumerate([stored[f"{prefix}start"], *history]):
                yield Snapshot(iteration, np.array(step["centroids"], np.float64), step["error"])
