"""Writes an outcome as the bytes of a reply. A writer is imported on first use, since its libraries load slowly."""

import io
from importlib import import_module
from typing import IO, NamedTuple

from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.runtime.archive import pack, to_json
from kmeansd.runtime.cancellation import cancellable_file
from kmeansd.schema.errors import kernel_errors_translated
from kmeansd.schema.options import Output
from kmeansd.schema.result import Prediction, Result
from kmeansd_kernels.control import Control


class Format(NamedTuple):
    media_type: str
    suffix: str
    module: str | None = None  # has `write_<output>(outcome, file)`; None if the result alone will do


FORMATS: dict[Output, Format] = {
    "json": Format("application/json", ".json"),
    "npz": Format("application/x-npz", ".npz"),
    "csv": Format("text/csv; charset=utf-8", ".csv", "labelled"),
    "parquet": Format("application/vnd.apache.parquet", ".parquet", "labelled"),
    "plot": Format("image/png", ".png", "plot"),
    "steps": Format("image/gif", ".gif", "plot"),
    "image": Format("image/png", ".png", "image"),
}


def write(outcome: AnyOutcome, output: Output) -> bytes:
    if FORMATS[output].module is None:
        return write_result(outcome.result, output, outcome.control)
    file = io.BytesIO()
    write_to(file, outcome, output)
    return file.getvalue()


def write_to(file: IO[bytes], outcome: AnyOutcome, output: Output) -> None:
    """Labelled rows go out a batch at a time, so a large table is never in memory twice."""
    if module := FORMATS[output].module:
        writer = getattr(import_module(f"{__name__}.{module}"), f"write_{output}")
        with kernel_errors_translated():
            writer(outcome, cancellable_file(file, outcome.control))
    else:
        file.write(write_result(outcome.result, output, outcome.control))


def write_result(result: Result | Prediction, output: Output, control: Control | None = None) -> bytes:
    """Write `json` or `npz`, the outputs that need no input rows."""
    return (pack if output == "npz" else to_json)(result.to_dict(), control)
