"""Reads what a Python caller passes: an array, tensor, sparse matrix, frame, list, path, shards or bytes."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kmeansd.inputs.read import read_request
from kmeansd.inputs.readers.json import read_numbers
from kmeansd.inputs.shards import limit_own_shards, read_shards
from kmeansd.inputs.shards.files import find_shards
from kmeansd.inputs.source import Matrix, Source, Sparse, Table
from kmeansd.schema.errors import BadInputError, kernel_errors_translated
from kmeansd.schema.limits import DEFAULT_LIMITS, Limits
from kmeansd.schema.options import READING_OPTIONS, Options
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.device import DeviceValues
from kmeansd_kernels.data.dlpack import is_tensor, read_tensor, read_tensors_within


def read_object(data: Any, options: Options, to_host: bool = False) -> Source:
    """A tensor on a GPU stays there, unless `to_host` or the options ask for the CPU."""
    if is_tensor(data):
        with kernel_errors_translated():
            values = read_tensor(data, to_host or options.device == "cpu")
        return Matrix.of(values) if isinstance(values, DeviceValues) else _read_matrix(values)
    if isinstance(data, np.ndarray) and not data.dtype.names:
        return _read_matrix(data)
    if hasattr(data, "tocsr"):
        return Sparse.of(data)
    with kernel_errors_translated():
        data = read_tensors_within(data)
    if isinstance(data, list | tuple) and data and hasattr(data[0], "tocsr"):
        raise BadInputError("The data is a list of sparse matrices. Join them with scipy.sparse.vstack.")
    if shards := find_shards(data):
        return read_own_shards(shards, options)
    if isinstance(data, str | os.PathLike):
        return read_file(Path(data), options, Limits.for_own_file(Path(data).stat().st_size))
    if isinstance(data, bytes):
        return read_file(data, options, Limits.for_own_file(len(data)))
    if table := _read_table(data):
        return replace(table, decimal=options.decimal)
    return _read_matrix(data)


def read_own_shards(shards: list[Path], options: Options) -> Source:
    source = read_shards(shards, limit_own_shards(shards))
    return replace(source, decimal=options.decimal) if isinstance(source, Table) else source


def read_file(content: Path | bytes, options: Options, limits: Limits, control: Control | None = None) -> Source:
    source = read_request(content, options.model_dump(include=READING_OPTIONS), limits, control).source
    if isinstance(source, str):
        raise BadInputError("A stored dataset lives on a server: use kmeansd.Client.")
    return source


def _read_table(data: Any) -> Table | None:
    if hasattr(data, "to_frame"):
        data = data.to_frame()
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):  # a lazy frame
        data = data.collect()
    if hasattr(data, "__arrow_c_stream__") and (hasattr(data, "columns") or hasattr(data, "schema")):
        from kmeansd.inputs.readers.arrow import read_frame

        return read_frame(data, DEFAULT_LIMITS)
    if isinstance(data, np.ndarray):
        data = {name: data[name] for name in data.dtype.names or ()}
    if isinstance(data, dict) or (isinstance(data, list | tuple) and data and isinstance(data[0], dict)):
        from kmeansd.inputs.readers.records import read_mapping, read_records

        return read_mapping(data, DEFAULT_LIMITS) if isinstance(data, dict) else read_records(data, DEFAULT_LIMITS)
    return None


def _read_matrix(data: Any) -> Matrix:
    if np.ma.is_masked(data):
        data = data.astype(np.float64).filled(np.nan)
    try:
        array = np.asarray(data)
        if array.dtype.kind not in "OU" or not array.ndim:
            return Matrix.of(array)
        data = array.tolist() if array.dtype.kind == "O" else data
    except BadInputError:
        raise
    except ValueError:
        pass
    # The rows are ragged, or hold more than numbers. The JSON reader names the first such cell.
    try:
        text = json.dumps(data, default=_to_json_value).encode()  # orjson takes no integer beyond 64 bits.
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise BadInputError("The data must be rows of real numbers, each within the range of a 64-bit float.") from None
    return Matrix.of(read_numbers(text, 0, "data", DEFAULT_LIMITS, Control())[0])


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return float(value) if hasattr(value, "__float__") else str(value)
