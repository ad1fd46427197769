"""A finished fit as a file, so that it can be written in any output later. Its model is stored beside it."""

from pathlib import Path
from typing import Any
from zipfile import ZipFile

from kmeansd.archive import check_version, pack_into, unpack
from kmeansd.inputs.prepare import prepare
from kmeansd.inputs.source import Picture, Source
from kmeansd.model import Model
from kmeansd.options import Options
from kmeansd.outcome import Outcome
from kmeansd.result import Result

_VERSION = 1


def save_outcome(outcome: Outcome[Result], path: Path) -> None:
    """The result's fields, and under `drawn_` what other outputs draw on."""
    stored = outcome.result.to_dict() | {"version": _VERSION, "drawn_distances": outcome.distances}
    if isinstance(outcome.prepared.source, Picture):
        stored["drawn_labels"] = outcome.labels
    if not outcome.result.history:
        stored |= {"drawn_history": outcome.history, "drawn_start": outcome.start}
    with path.open("wb") as file:
        pack_into(file, stored)


def result_bytes(path: Path) -> int:
    """What `load_result` reads."""
    with ZipFile(path) as archive:
        return sum(entry.file_size for entry in archive.infolist() if not entry.filename.startswith("drawn_"))


def load_result(path: Path) -> Result:
    """Enough for `json` and `npz`, even after the input is deleted."""
    return Result.from_dict(_unpacked(path, "drawn_"))


def load_outcome(path: Path, model: Model, source: Source, options: Options) -> Outcome[Result]:
    stored = _unpacked(path)
    drawn = Result.from_dict(
        stored
        | {
            name.removeprefix("drawn_"): value
            for name, value in stored.items()
            if name.startswith("drawn_") and value is not None
        }
    )
    prepared = prepare(source, options, model.recipe)
    return Outcome(Result.from_dict(stored), prepared, model, drawn.labels, drawn.distances, drawn.history, drawn.start)


def _unpacked(path: Path, *skipped: str) -> dict[str, Any]:
    stored = unpack(path, skipped)
    check_version(stored, _VERSION, "result")
    return stored
