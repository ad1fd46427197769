"""The OpenAPI document. Endpoints that read their own bodies are described here, from the same models."""

from collections.abc import Iterable
from typing import Any, get_args

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from kmeansd.api.replies import PROBLEM_JSON
from kmeansd.inputs.blobs import Blobs
from kmeansd.outputs import FORMATS
from kmeansd.schema.options import FIT_OPTIONS, PREDICT_OPTIONS, READING_OPTIONS, Extra, Options
from kmeansd.schema.records import AliasTarget, Problem, Renewal
from kmeansd.schema.result import Prediction, Result

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{model}"
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}
_NUMBERS = {"type": "array", "items": {"type": "number"}}
_OBJECT = {"type": "object"}
_DATA = {
    "description": "A matrix as nested or flat lists, or a table as a list of records or an object of columns.",
    # A generated client tells the forms apart by their Python type, so only one of them may be an array.
    "anyOf": [{"type": "array", "items": {"anyOf": [_NUMBERS, {"type": "number"}, _OBJECT]}}, _OBJECT],
}
_DATASET = {"type": ["string", "null"], "description": "A stored dataset's id, in place of `data`."}
_POINTS = [[1, 1], [1.5, 2], [5, 7], [4.5, 5]]
_PEOPLE = [{"age": 23, "income": 30}, {"age": 25, "income": 34}, {"age": 58, "income": 91}, {"age": 61, "income": 88}]
_DATASET_ID = "dataset_" + "0" * 32
_FITS = {
    "matrix": {"data": _POINTS, "k": 2},
    "table": {"data": _PEOPLE, "k": 2, "include": ["distances"]},
    "sampled": {"data": _POINTS, "k": 2, "algorithm": "sampled", "sample_rate": 1, "seed": 7},
    "saved": {"data": _POINTS, "k": 2, "save": True},
    "dataset": {"dataset": _DATASET_ID, "k": 2},
}
_PREDICTIONS = {
    "matrix": {"data": [[1, 2]]},
    "anomalies": {"data": [[1, 2], [3, 20]], "include": ["anomalies"]},
    "dataset": {"dataset": _DATASET_ID},
}
_ANSWER_HEADERS = {
    "Kmeansd-K": "The number of clusters.",
    "Kmeansd-Error": "The mean distance from a row to its centroid.",
    "Kmeansd-Warnings": "A JSON array of sentences.",
    "Kmeansd-Model": "The model's id, if there is one.",
    "Content-Disposition": "A name for the file.",
}


def _refer_to(name: str) -> Json:
    return {"$ref": _REFERENCE.format(model=name)}


def _describe_example(body: Json) -> Json:
    notes = ["Put in an id from `POST /v1/datasets`."] if "dataset" in body else []
    if options := ", ".join(f"`{name}`" for name in body if name in _OPTIONS):
        notes.append(f"This body overrides what is set above for {options}. To use a field there, delete it here.")
    return {"value": body, "description": " ".join(notes)}


def _describe_request(
    names: Iterable[str], examples: Json, extras: Iterable[str] = (), stored: bool = True, path: Iterable[Json] = ()
) -> Json:
    """Describe the three forms of a body, with the named options. `extras` are the values that `include` takes."""
    options = {name: schema for name, schema in _OPTIONS.items() if name in names}
    if extras:
        options["include"] = options["include"] | {"items": {"type": "string", "enum": list(extras)}}
    sources = {"data": _DATA, "dataset": _DATASET} if stored else {"data": _DATA}
    whole = {"type": "object", "properties": sources | options, "additionalProperties": False}
    notes = {name: f" A `{name}` in the JSON body below overrides this." for each in examples.values() for name in each}
    query = [
        {"name": name, "in": "query", "description": schema["description"] + notes.get(name, ""), "schema": schema}
        for name, schema in options.items()
    ]
    content = {
        "application/json": {
            "schema": whole,
            "examples": {name: _describe_example(body) for name, body in examples.items()},
        },
        "multipart/form-data": {"schema": _FORM},
        "application/octet-stream": {"schema": _FILE},
    }
    description = (
        "A JSON object, a file, or a form with a `file`. The content tells a file's format: CSV and its kin, XLSX, "
        "XLS, ODS, ARFF, Parquet, Arrow, NPY, NPZ, JSON, JSON Lines, PNG or JPEG, perhaps gzipped or zipped. "
        "Options may be in the query string, the object or the form. An option in the JSON body, such as an example's "
        "`k`, overrides the same field in the query."
    )
    return {
        "parameters": [*path, *query],
        "requestBody": {"required": True, "description": description, "content": content},
    }


def _describe_response(name: str) -> Json:
    content = {each.media_type.partition(";")[0]: {"schema": _FILE} for each in FORMATS.values()}
    headers = {name: {"description": text, "schema": {"type": "string"}} for name, text in _ANSWER_HEADERS.items()}
    success = {
        "description": "The answer, as `output` asks. The headers come with every output but JSON.",
        "content": content | {"application/json": {"schema": _refer_to(name)}},
        "headers": headers,
    }
    return {"responses": {"200": success}}


# The page would send a default as though it had been chosen, which can conflict with the options that were.
_OPTIONS = {
    name: {key: value for key, value in schema.items() if key not in ("default", "title")}
    for name, schema in Options.model_json_schema()["properties"].items()
}
_OPTIONS["init_range"]["anyOf"][0] = _NUMBERS | {"minItems": 2, "maxItems": 2}  # Generators want `items`.
_OPTIONS["sheet"]["anyOf"].append({"type": "integer"})
MODEL_NAME = "A model's id, or an alias."
_MODEL_ID = {"name": "id", "in": "path", "required": True, "description": MODEL_NAME, "schema": {"type": "string"}}
_FIT_EXTRAS = [each for each in get_args(Extra) if each != "anomalies"]

CLUSTER = _describe_request(FIT_OPTIONS, _FITS, _FIT_EXTRAS) | _describe_response("Result")
SUBMIT = _describe_request(FIT_OPTIONS, _FITS, _FIT_EXTRAS)
PREDICT = _describe_request(PREDICT_OPTIONS, _PREDICTIONS, ["distances", "anomalies"], path=[_MODEL_ID])
PREDICT |= _describe_response("Prediction")
UPLOAD = _describe_request(READING_OPTIONS, {"matrix": {"data": _POINTS}, "table": {"data": _PEOPLE}}, stored=False)
RESULT = _describe_response("Result")
_BYTES = {"application/octet-stream": {"schema": _FILE}}
# A form works too, but openapi-python-client writes a broken module for several bodies and no parameter.
MODEL_UPLOAD = {"requestBody": {"required": True, "content": _BYTES}}
MODEL_FILE = {"responses": {"200": {"content": _BYTES}}}
ALIAS = {"requestBody": {"required": True, "content": {"application/json": {"schema": _refer_to("AliasTarget")}}}}
RENEWAL = {"requestBody": {"required": True, "content": {"application/json": {"schema": _refer_to("Renewal")}}}}
_JOB_AS_TEXT = {"type": "string", "contentMediaType": "application/json", "contentSchema": _refer_to("Job")}
_EVENT = {"type": "object", "properties": {"data": _JOB_AS_TEXT}, "required": ["data"]}
EVENTS = {"responses": {"200": {"content": {"text/event-stream": {"itemSchema": _EVENT}}}}}
_BLOBS = {"schema": _refer_to("Blobs"), "example": {"centers": [[0, 0], [8, 8]], "rows_per_center": 100, "std": 1}}
GENERATE = {"requestBody": {"content": {"application/json": _BLOBS}}}


def describe(app: FastAPI, has_key: bool) -> Json:
    document = get_openapi(title=app.title, summary=app.summary, version=app.version, routes=app.routes)
    schemas = document["components"]["schemas"]
    for answer in (Result, Prediction):
        schemas[answer.__name__] = schema = answer.json_schema(_REFERENCE)
        schemas |= schema.pop("$defs", {})
    schemas |= {model.__name__: model.model_json_schema() for model in (Problem, Blobs, AliasTarget, Renewal)}
    del schemas["HTTPValidationError"], schemas["ValidationError"]  # FastAPI's own form of a failure
    failure = {"content": {PROBLEM_JSON: {"schema": _refer_to("Problem")}}}
    for path in document["paths"].values():
        for operation in path.values():
            operation["responses"].pop("422", None)
            operation["responses"]["4XX"] = {"description": "The request is refused; `detail` says why.", **failure}
            operation["responses"]["5XX"] = {"description": "The server is overloaded or out of disk.", **failure}
    # A client that is generated from a server with no key must also work with one that has.
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}] if has_key else [{"key": []}, {}]
    return document
