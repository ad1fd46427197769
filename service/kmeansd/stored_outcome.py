"""A finished fit as bytes, so that it can be written in any output later. Its model is stored beside it."""

from kmeansd.archive import check_version, pack, unpack
from kmeansd.inputs.prepare import prepare
from kmeansd.inputs.source import Picture, Source
from kmeansd.model import Model
from kmeansd.options import Options
from kmeansd.outcome import Outcome
from kmeansd.result import Result

_VERSION = 1


def dump_outcome(outcome: Outcome[Result]) -> bytes:
    stored = outcome.result.to_dict() | {"version": _VERSION}
    if outcome.distances is not None:
        stored["prepared_distances"] = outcome.distances
    if isinstance(outcome.prepared.source, Picture):
        stored["prepared_labels"] = outcome.labels
    if outcome.history and not outcome.result.history:
        stored["unasked_history"] = outcome.history
    return pack(stored)


def load_result(content: bytes) -> Result:
    """Enough for `json` and `npz`, even after the input is deleted."""
    stored = unpack(content)
    check_version(stored, _VERSION, "result")
    return Result.from_dict(stored)


def load_outcome(content: bytes, model: Model, source: Source, options: Options) -> Outcome[Result]:
    stored = unpack(content)
    check_version(stored, _VERSION, "result")
    result = Result.from_dict({"history": stored.get("unasked_history")} | stored)
    history = result.history
    if "history" not in stored:
        result.history = None
    prepared = prepare(source, options, model.recipe)
    labels = stored.get("prepared_labels", result.labels)
    return Outcome(result, prepared, model, labels, stored.get("prepared_distances"), history)
