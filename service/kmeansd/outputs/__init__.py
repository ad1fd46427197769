"""An outcome as the bytes of a reply."""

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
    module: str | None = None  # in this package, with `write(outcome, file)`; None if the result alone will do


FORMATS: dict[Output, Format] = {
    "json": Format("application/json", ".json"),
    "npz": Format("application/x-npz", ".npz"),
    "csv": Format("text/csv; charset=utf-8", ".csv", "csv"),
    "parquet": Format("application/vnd.apache.parquet", ".parquet", "parquet"),
    "plot": Format("image/png", ".png", "plot"),
    "steps": Format("image/gif", ".gif", "steps"),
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
        with kernel_errors_translated():
            import_module(f"{__name__}.{module}").write(outcome, cancellable_file(file, outcome.control))
    else:
        file.write(write_result(outcome.result, output, outcome.control))


def write_result(result: Result | Prediction, output: Output, control: Control | None = None) -> bytes:
    """As `json` or `npz`, the outputs that need no input rows."""
    return (pack if output == "npz" else to_json)(result.to_dict(), control)
