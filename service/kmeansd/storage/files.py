"""The files of models, jobs and results, and the summaries that the database keeps. It needs no database."""

from pathlib import Path
from typing import Any
from zipfile import ZipFile

import orjson

from kmeansd.inputs.source import Matrix, Source, Sparse, Table
from kmeansd.model import Model
from kmeansd.runtime.archive import to_json
from kmeansd.schema.options import Options

RESULT = "result.npz"
OUTPUT = "output"  # the result in the job's own output, unless that is json or npz
MODEL = "model.npz"
_OPTIONS = "options.json"


def write_model(model: Model, folder: Path) -> None:
    (folder / MODEL).write_bytes(model.to_bytes())


def read_model(folder: Path) -> Model:
    return Model.from_bytes((folder / MODEL).read_bytes())


def measure_model(folder: Path) -> int:
    """Return the model's bytes once unpacked, since a file that was uploaded may be compressed."""
    with ZipFile(folder / MODEL) as archive:
        return sum(member.file_size for member in archive.infolist())


def write_options(options: Options, folder: Path) -> None:
    """Write the options in a fixed order, so that equal requests leave equal files."""
    given = {name: value for name, value in options if name in options.model_fields_set}
    named_centers = options.model_dump(include={"init"}, exclude_unset=True)
    (folder / _OPTIONS).write_bytes(to_json(given | named_centers))


def read_options(folder: Path) -> Options:
    return Options.parse(orjson.loads((folder / _OPTIONS).read_bytes()))


def summarize_model(model: Model) -> dict[str, Any]:
    k, columns = model.centroids.shape
    return {"kind": model.preprocessor.kind, "k": k, "columns": columns, "metric": model.metric}


def summarize_source(source: Source) -> dict[str, Any]:
    if isinstance(source, Matrix):
        return {"kind": "matrix", "rows": source.rows, "columns": source.values.shape[1]}
    if isinstance(source, Sparse):
        return {"kind": "matrix", "rows": source.rows, "columns": source.values.shape[1], "nonzeros": source.values.nnz}
    shape = {"rows": source.rows, "columns": len(source.names)}
    if isinstance(source, Table):
        return {"kind": "table", **shape, "column_names": source.names, "warnings": list(source.warnings)}
    return {"kind": "image", **shape}
