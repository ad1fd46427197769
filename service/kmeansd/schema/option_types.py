"""How an option's value may be spelled: as itself in JSON and Python, or as text in a query, form or command."""

import codecs
from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
import orjson
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Start

STARTS = ("k-means++", "rows", "uniform", "partition", "farthest")
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_NOT_FOR_FILES = ("idna", "punycode")  # their time grows with the square of the length
_NUMBERS_SCHEMA = {"type": "array", "items": {"type": "number"}}


def split_list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        try:
            return orjson.loads(value)
        except orjson.JSONDecodeError:
            pass  # a column's name may start with a bracket
    return [item.strip() for item in value.split(",")]


def _numbers(value: Any, expected: str) -> Floats:
    """Straight to floats: as an array of text, a list would take the length of its longest item for each."""
    if np.ma.is_masked(value):
        raise ValueError("has masked values; give them numbers with filled(), such as a weight of 0")
    with suppress(ValueError, TypeError, OverflowError):
        if not isinstance(value, np.ndarray) or value.dtype.kind in "iufbU":
            array = np.asarray(value, np.float64)
            if array.size and array.ndim:
                return array
    raise ValueError(f"must be {expected}")


def _named_columns(value: Any) -> dict[str, Any]:
    """Return the columns of a frame, a structured array or an object of columns, and none of anything else."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(orjson.JSONDecodeError):
            value = orjson.loads(value)
    if isinstance(value, np.ndarray):
        names = value.dtype.names or ()
    else:
        names = value if isinstance(value, dict) else getattr(value, "column_names", getattr(value, "columns", ()))
    return {str(name).strip(): value[name] for name in names}


def _init(value: Any) -> Start | Floats:
    if isinstance(value, str) and value in STARTS:
        return value  # type: ignore[return-value]
    expected = f"one of {', '.join(STARTS)}, or a matrix of finite numbers with a row for each centre"
    if columns := _named_columns(value):
        centers = _init(list(columns.values()))
        assert isinstance(centers, np.ndarray)
        return np.ascontiguousarray(centers.T).view([(name, np.float64) for name in columns]).ravel()
    centers = _numbers(split_list(value), expected)
    if centers.ndim > 2 or not np.isfinite(centers).all():
        raise ValueError(f"must be {expected}")
    return centers.reshape(len(centers), -1)


def _weights(value: Any) -> str | Floats:
    expected = "one number for each row, or a column's name"
    if isinstance(value, str):
        if "," not in value and not value.startswith("["):
            return value
        try:
            return _weights(_numbers(split_list(value), expected))
        except ValueError:
            return value
    weights = _numbers(value, expected)
    if weights.ndim != 1:
        raise ValueError(f"must be {expected}")
    return weights


def _delimiter(value: str) -> str:
    delimiter = _DELIMITER_NAMES.get(value.lower(), value)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise ValueError("must be one ASCII character, or tab, space, comma, semicolon or pipe")
    return delimiter


def _encoding(value: str) -> str:
    with suppress(LookupError, ValueError):
        "a".encode(value)  # refuses the codecs that are not for text
        if (name := codecs.lookup(value).name) not in _NOT_FOR_FILES:
            return name
    raise ValueError("must name a text encoding, such as utf-8, cp1252 or shift_jis")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: value[name].tolist() for name in value.dtype.names}
    return value.tolist() if isinstance(value, np.ndarray) else value


Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Positive = Annotated[float, Field(gt=0)]
Range = Annotated[tuple[float, float], BeforeValidator(split_list)]
Names = Annotated[tuple[str, ...], Field(fail_fast=True), BeforeValidator(split_list)]
Extras = Annotated[
    tuple[Literal["distances", "metrics", "history", "profile", "projection"], ...],
    Field(fail_fast=True),
    BeforeValidator(split_list),
]
Delimiter = Annotated[str, AfterValidator(_delimiter)]
Encoding = Annotated[str, AfterValidator(_encoding)]
Init = Annotated[
    Start | Floats,
    PlainValidator(_init),
    PlainSerializer(_plain),
    WithJsonSchema(
        {
            "anyOf": [
                {"type": "string", "enum": list(STARTS)},
                {"type": "array", "items": _NUMBERS_SCHEMA},
                {"type": "object", "additionalProperties": _NUMBERS_SCHEMA},
            ]
        }
    ),
]
Weights = Annotated[
    str | Floats,
    PlainValidator(_weights),
    PlainSerializer(_plain),
    WithJsonSchema({"anyOf": [{"type": "string"}, _NUMBERS_SCHEMA]}),
]
