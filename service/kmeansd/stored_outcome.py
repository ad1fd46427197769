"""A finished fit as bytes, so that it can be written in any output later. Its model is stored beside it."""

from typing import Any

from kmeansd.archive import check_version, pack, unpack
from kmeansd.inputs.prepare import prepare
from kmeansd.inputs.source import Picture, Source
from kmeansd.model import Model
from kmeansd.options import Options
from kmeansd.outcome import Outcome
from kmeansd.result import Result

_VERSION = 1


def dump_outcome(outcome: Outcome[Result]) -> bytes:
    """The result's fields, and under `drawn_` what other outputs draw on."""
    stored = outcome.result.to_dict() | {"version": _VERSION, "drawn_distances": outcome.distances}
    if isinstance(outcome.prepared.source, Picture):
        stored["drawn_labels"] = outcome.labels
    if not outcome.result.history:
        stored |= {"drawn_history": outcome.history, "drawn_start": outcome.start}
    return pack(stored)


def load_result(content: bytes) -> Result:
    """Enough for `json` and `npz`, even after the input is deleted."""
    return Result.from_dict(_unpacked(content))


def load_outcome(content: bytes, model: Model, source: Source, options: Options) -> Outcome[Result]:
    stored = _unpacked(content)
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


def _unpacked(content: bytes) -> dict[str, Any]:
    stored = unpack(content)
    check_version(stored, _VERSION, "result")
    return stored
