"""An outcome as the bytes of a reply."""

from importlib import import_module
from typing import NamedTuple

from kmeansd.archive import pack, to_json
from kmeansd.options import Output
from kmeansd.outcome import Outcome
from kmeansd.result import Prediction, Result


class Format(NamedTuple):
    media_type: str
    suffix: str
    module: str | None = None  # in this package, with `write(outcome) -> bytes`; None if the result alone will do


FORMATS: dict[Output, Format] = {
    "json": Format("application/json", ".json"),
    "npz": Format("application/x-npz", ".npz"),
    "csv": Format("text/csv; charset=utf-8", ".csv", "csv"),
    "parquet": Format("application/vnd.apache.parquet", ".parquet", "parquet"),
    "plot": Format("image/png", ".png", "plot"),
    "steps": Format("image/gif", ".gif", "steps"),
    "image": Format("image/png", ".png", "image"),
}


def write(outcome: Outcome[Result | Prediction], output: Output) -> bytes:
    module = FORMATS[output].module
    if module is None:
        return write_result(outcome.result, output)
    content: bytes = import_module(f"{__name__}.{module}").write(outcome)
    return content


def write_result(result: Result | Prediction, output: Output) -> bytes:
    """As `json` or `npz`, the outputs that need no input rows."""
    return pack(result.to_dict()) if output == "npz" else to_json(result.to_dict())
