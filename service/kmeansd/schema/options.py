"""Every option, declared once.

The query string, form, JSON body, command line, Python call and OpenAPI document derive from `Options`.
A value is spelled as itself in JSON and Python, and as text in a query, form or command.
"""

import codecs
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
import orjson
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
)

from kmeansd.schema.errors import BadOptionError, counted, quoted, suggestion
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Algorithm, Device, EmptyPolicy, Scale, Start
from kmeansd_kernels.data.dlpack import is_tensor, read_on_host
from kmeansd_kernels.metric import MetricName

STARTS = (*get_args(Start), "random")
_SYNONYMS = {("algorithm", "lloyd"): "batch", ("init", "random"): "rows"}  # The field's names stand for ours.
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}
_QUADRATIC_CODECS = ("idna", "punycode")  # their time grows with the square of the length
_MAX_MISSING_CODES = 100
_NUMBERS_SCHEMA = {"type": "array", "items": {"type": "number"}}
ScaleOption = Literal["auto", "robust", Scale]
CategoriesOption = Literal["auto", "use", "ignore"]
Output = Literal["json", "csv", "parquet", "npz", "plot", "steps", "image"]

LIST_OPTIONS = frozenset({"init_range", "weights", "columns", "exclude", "missing", "include"})
READING_OPTIONS = {"delimiter", "decimal", "header", "encoding", "sheet"}
COLUMN_CHOICES = frozenset({"columns", "exclude"})
PREDICT_OPTIONS = READING_OPTIONS | COLUMN_CHOICES | {"include", "nearest", "device", "output"}
FLAG_OPTIONS = frozenset({"balanced", "header", "save"})
_OTHER_TOOLS_NAMES = {"n_clusters": "k", "clusters": "k", "random_state": "seed", "sample_weight": "weights"}


def split_list(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        try:
            return orjson.loads(value)
        except orjson.JSONDecodeError:
            pass  # a column's name may start with a bracket
    return [item.strip() for item in value.split(",")]


def _parse_numbers(value: Any, expected: str) -> Floats:
    """Convert straight to floats: an array of text would give each item the length of the longest."""
    if np.ma.is_masked(value):
        raise ValueError("has masked values; give them numbers with filled(), such as a weight of 0")
    if is_tensor(value):
        value = read_on_host(value)
    with suppress(ValueError, TypeError, OverflowError):
        if not isinstance(value, np.ndarray) or value.dtype.kind in "iufbU":
            array = np.asarray(value, np.float64)
            if array.size and array.ndim:
                return array
    raise ValueError(f"must be {expected}")


def _extract_columns(value: Any) -> dict[str, Any]:
    """Return the columns of a frame, a structured array or an object of columns, and none of anything else."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(orjson.JSONDecodeError):
            value = orjson.loads(value)
    if isinstance(value, np.ndarray):
        names = value.dtype.names or ()
    else:
        names = value if isinstance(value, dict) else getattr(value, "column_names", getattr(value, "columns", ()))
    return {str(name).strip(): value[name] for name in names}


def _parse_init(value: Any) -> Start | Floats:
    if isinstance(value, str) and value in STARTS:
        return value  # type: ignore[return-value]
    expected = f"one of {', '.join(STARTS)}, or a matrix of finite numbers with a row for each centre"
    if columns := _extract_columns(value):
        centers = _parse_init(list(columns.values()))
        assert isinstance(centers, np.ndarray)
        return np.ascontiguousarray(centers.T).view([(name, np.float64) for name in columns]).ravel()
    centers = _parse_numbers(value.toarray() if hasattr(value, "toarray") else split_list(value), expected)
    if centers.ndim > 2 or not np.isfinite(centers).all():
        raise ValueError(f"must be {expected}")
    return centers.reshape(len(centers), -1)


def _parse_weights(value: Any) -> str | Floats:
    expected = "one number for each row, or a column's name"
    if isinstance(value, str):
        if "," not in value and not value.startswith("["):
            return value
        try:
            return _parse_weights(_parse_numbers(split_list(value), expected))
        except ValueError:
            return value
    weights = _parse_numbers(value, expected)
    if weights.ndim != 1:
        raise ValueError(f"must be {expected}")
    return weights


def _parse_missing(value: Any) -> Literal["auto", "none"] | tuple[float, ...]:
    if isinstance(value, str) and value in ("auto", "none"):
        return value  # type: ignore[return-value]
    if isinstance(value := split_list(value), list | tuple) and not value:
        return "none"
    expected = f"auto, none, or a list of up to {_MAX_MISSING_CODES} finite numbers"
    codes = _parse_numbers([value] if np.isscalar(value) else value, expected)
    if codes.ndim != 1 or len(codes) > _MAX_MISSING_CODES or not np.isfinite(codes).all():
        raise ValueError(f"must be {expected}")
    return tuple(dict.fromkeys(codes.tolist()))


def _parse_delimiter(value: str) -> str:
    delimiter = _DELIMITER_NAMES.get(value.lower(), value)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise ValueError("must be one ASCII character, or tab, space, comma, semicolon or pipe")
    return delimiter


def _parse_encoding(value: str) -> str:
    with suppress(LookupError, ValueError):
        "a".encode(value)  # refuses the codecs that are not for text
        if (name := codecs.lookup(value).name) not in _QUADRATIC_CODECS:
            return name
    raise ValueError("must name a text encoding, such as utf-8, cp1252 or shift_jis")


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: value[name].tolist() for name in value.dtype.names}
    return value.tolist() if isinstance(value, np.ndarray) else value


Count = Annotated[int, Field(ge=1, le=2**31 - 1)]
Positive = Annotated[float, Field(gt=0)]
Range = Annotated[tuple[float, float], BeforeValidator(split_list)]
Names = Annotated[tuple[str, ...], Field(fail_fast=True), BeforeValidator(split_list)]
Extra = Literal["distances", "metrics", "stability", "history", "profile", "projection", "anomalies"]
Extras = Annotated[tuple[Extra, ...], Field(fail_fast=True), BeforeValidator(split_list)]
Delimiter = Annotated[str, AfterValidator(_parse_delimiter)]
Encoding = Annotated[str, AfterValidator(_parse_encoding)]
Init = Annotated[
    Start | Floats,
    PlainValidator(_parse_init),
    PlainSerializer(_to_json_value),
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
Missing = Annotated[
    Literal["auto", "none"] | tuple[float, ...],
    PlainValidator(_parse_missing),
    PlainSerializer(lambda value: value if isinstance(value, str) else list(value)),
    WithJsonSchema({"anyOf": [{"type": "string", "enum": ["auto", "none"]}, _NUMBERS_SCHEMA]}),
]
Weights = Annotated[
    str | Floats,
    PlainValidator(_parse_weights),
    PlainSerializer(_to_json_value),
    WithJsonSchema({"anyOf": [{"type": "string"}, _NUMBERS_SCHEMA]}),
]


class Options(BaseModel):
    """Build one with `Options.parse`, which checks the options against each other and raises `BadOptionError`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, arbitrary_types_allowed=True, coerce_numbers_to_str=True
    )

    k: Count | Literal["auto"] = Field(default="auto", description="The number of clusters, or auto to search for it.")
    k_min: Count | None = Field(default=None, description="The lowest k that auto tries. Unset, it may answer 1.")
    k_max: Count | None = Field(
        default=None, description="The highest k that auto tries. Unset, 20, and further while the scores still rise."
    )
    size_min: float | None = Field(
        default=None, ge=0, description="The fewest rows in a cluster, or its least total weight if there are weights."
    )
    size_max: Positive | None = Field(
        default=None,
        description="The most rows in a cluster, or its most total weight. With no k, k is the least that fits.",
    )
    balanced: bool = Field(default=False, description="Give the clusters sizes that differ by at most one row.")
    algorithm: Algorithm = Field(
        default="auto",
        description="The method; auto gives the best result for the time, and lloyd is batch.",
        json_schema_extra={"enum": [*get_args(Algorithm), "lloyd"]},
    )
    metric: MetricName | None = Field(
        default=None,
        description="The distance. Unset, euclidean; manhattan for medians; haversine for a table of only latitude "
        "and longitude. Medoids takes any.",
    )
    init: Init = Field(
        default="k-means++",
        description="How to pick the first centres (random is rows), or a matrix in the data's units.",
    )
    init_range: Range | None = Field(
        default=None, description="[low, high] for init=uniform. Unset, each column's range."
    )
    seed: int = Field(default=0, ge=0, le=2**63 - 1, description="The same seed and request give the same answer.")
    n_init: Count = Field(default=1, description="Restarts, of which the best is kept.")
    max_iter: Count | None = Field(default=None, description="The most iterations. Unset, 300, or 50 for sampled.")
    tol: float = Field(
        default=1e-5,
        ge=0,
        description="Stop once the centres' weighted squared movement is below this share of the inertia; "
        "0 runs until no label changes.",
    )
    time_limit: Positive | None = Field(
        default=None, description="Seconds, after which the best result so far is returned."
    )
    sample_rate: Positive | None = Field(
        default=None,
        le=100,
        description="The share of rows that sampled draws each iteration. Unset, 0.1, more on small data.",
    )
    empty: EmptyPolicy = Field(default="reseed", description="What becomes of a cluster with no rows.")
    weights: Weights | None = Field(default=None, description="One number for each row, or a column's name.")
    scale: ScaleOption = Field(
        default="auto",
        description="How to scale columns. Robust standardises after logs of long tails and caps on wild values. "
        "Auto is robust for tables; none for matrices, under cosine, and for many numbered columns on one scale.",
    )
    categories: CategoriesOption = Field(
        default="auto",
        description="Whether a table's text columns of few values are features; auto uses them where they outnumber "
        "the numeric ones.",
    )
    missing: Missing = Field(
        default="auto", description="The numbers that mean a blank in a table, such as -999; or auto, or none."
    )
    columns: Names | None = Field(default=None, description="Use only these columns. A text column is one-hot encoded.")
    exclude: Names = Field(default=(), description="Leave these columns out.")
    delimiter: Delimiter | None = Field(
        default=None, description="What separates cells. Unset, it is read from the file."
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark. Unset, it is read from the file."
    )
    header: bool | None = Field(
        default=None, description="Whether a row names the columns. Unset, it is read from the file."
    )
    encoding: Encoding | None = Field(default=None, description="The text encoding. Unset, it is read from the file.")
    sheet: str | None = Field(default=None, description="The workbook's sheet, by name or by number from 1.")
    start_from: str | None = Field(
        default=None,
        description="A model's id or alias or, with no server, its file: begin at its centres, and keep its cluster "
        "numbers and preprocessing.",
    )
    include: Extras = Field(
        default=(),
        description="Extra result fields: distances, metrics, stability, history, profile, projection; "
        "on predict, anomalies.",
    )
    nearest: Count | None = Field(
        default=None, description="On predict: also return this many nearest centres for each row, nearest first."
    )
    device: Device = Field(default="auto", description="Where to compute. One that is not there is refused.")
    output: Output = Field(default="json", description="The form of the answer.")
    save: bool = Field(default=False, description="Store a model, and add its id to the result.")

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        """Parse JSON or Python values, or their spellings as text. None and "" mean unset."""
        given = {}
        for name, value in fields.items():
            if name not in NAMES:
                nearest = suggestion(_OTHER_TOOLS_NAMES.get(name, name), NAMES, cutoff=0)
                raise BadOptionError(f"Unknown option {quoted(name)}.{nearest}")
            if isinstance(value, bool) and name not in FLAG_OPTIONS:
                raise BadOptionError(f"Option '{name}' cannot be true or false.")
            if value is not None and not (isinstance(value, str) and not value):
                given[name] = _SYNONYMS.get((name, value), value) if isinstance(value, str) else value
        try:
            options = cls.model_validate(given)
        except ValidationError as error:
            raise BadOptionError(_explain(error)) from None
        if conflict := options._find_method_conflict(options.metric) or options._find_start_conflict():
            raise BadOptionError(conflict)
        return options

    def given(self) -> dict[str, Any]:
        """Return the options that were set, as JSON values that `parse` takes back."""
        return self.model_dump(mode="json", exclude_unset=True)

    def including(self, extra: str) -> Self:
        return self.model_copy(update={"include": tuple(dict.fromkeys((*self.include, extra)))})

    def refuse(self, names: Set[str], reason: str) -> None:
        if given := self.model_fields_set & names:
            raise BadOptionError(f"Option '{min(given)}' {reason}.")

    def check_for_fit(self) -> None:
        if self.nearest:
            raise BadOptionError("Option 'nearest' belongs to predict. Fit first, and give it the model.")
        if "anomalies" in self.include:
            raise BadOptionError("include=anomalies belongs to predict. Fit first, and give it the model.")

    def check_for_prediction(self, k: int) -> None:
        """`k` is the model's."""
        reason = "belongs to a fit, not to predict. For a fit that keeps these clusters, use 'start_from'"
        self.refuse(_FITTING_OPTIONS, reason)
        if extras := [each for each in self.include if each not in ("distances", "anomalies")]:
            raise BadOptionError(f"include={extras[0]} {reason}.")
        if self.nearest and self.nearest > k:
            raise BadOptionError(f"Option 'nearest' is {self.nearest:,}, but the model has {counted(k, 'centre')}.")
        extra = "Option 'nearest'" if self.nearest else "include=anomalies" if "anomalies" in self.include else None
        if extra and self.output not in ("json", "npz", "csv", "parquet"):
            raise BadOptionError(f"{extra} cannot go with output={self.output}, which has no place for it.")
        if self.nearest and self.device not in ("auto", "cpu"):
            raise BadOptionError(f"Option 'nearest' cannot go with device={self.device}: it runs on the CPU.")

    def resolve_defaults(self, model_metric: MetricName | None) -> tuple[Algorithm, MetricName]:
        """Return the algorithm and metric, whose defaults depend on the other options.

        `model_metric` is that of the model in `start_from`.
        """
        metric = self.metric or ("manhattan" if self.algorithm == "medians" else model_metric or "euclidean")
        algorithm = self.algorithm
        if (algorithm, metric) == ("auto", "manhattan"):
            algorithm = "medians"
        elif self.output == "steps" and "algorithm" not in self.model_fields_set:
            algorithm = "batch"  # auto has all but placed its centres before its first iteration.
        if model_metric and (conflict := self._find_method_conflict(metric)):
            raise BadOptionError(conflict)
        return algorithm, metric

    def _find_method_conflict(self, metric: MetricName | None) -> str | None:
        if conflict := self._find_size_conflict(metric):
            return conflict
        if self.sample_rate is not None and self.algorithm != "sampled":
            return f"Option 'sample_rate' belongs to algorithm=sampled, not to {self.algorithm}."
        if metric == "manhattan" and self.algorithm not in ("auto", "medians", "medoids"):
            return f"metric=manhattan belongs to algorithm=medians or medoids, not to {self.algorithm}."
        if metric == "haversine" and self.scale not in ("auto", "none"):
            return f"metric=haversine measures degrees as they are, so 'scale' cannot be {self.scale}."
        if self.algorithm == "medians" and metric not in (None, "manhattan"):
            return f"algorithm=medians takes metric=manhattan, not {metric}."
        return None

    def _find_size_conflict(self, metric: MetricName | None) -> str | None:
        bound = "size_min" if self.size_min is not None else "size_max" if self.size_max is not None else None
        if not (name := "balanced" if self.balanced else bound):
            return None
        if self.balanced and bound:
            return f"Option 'balanced' sets the sizes itself, so it cannot go with '{bound}'."
        if self.size_min and self.size_max and self.size_min > self.size_max:
            return f"size_min ({self.size_min:,.12g}) is above size_max ({self.size_max:,.12g})."
        if self.algorithm not in ("auto", "batch"):
            return f"Option '{name}' belongs to algorithm=auto or batch, not to {self.algorithm}."
        if metric == "manhattan":
            return f"Option '{name}' cannot go with metric=manhattan. It takes euclidean, cosine or haversine."
        if self.empty != "reseed":
            return f"Option '{name}' cannot go with empty={self.empty}: size limits keep all k clusters."
        return None

    def _find_start_conflict(self) -> str | None:
        has_centers = not isinstance(self.init, str)
        if self.init_range is not None:
            if has_centers or self.init != "uniform":
                return "Option 'init_range' belongs to init=uniform."
            if self.scale == "robust":
                return "Option 'init_range' is one range for all columns, so it cannot go with scale=robust."
            if self.init_range[0] >= self.init_range[1]:
                return "Option 'init_range' must be [low, high], with low below high."
        if has_centers and self.k not in ("auto", len(self.init)):
            return f"k is {self.k}, but 'init' has {len(self.init)} centres."
        if self.k_min or self.k_max:
            if self.k != "auto" or has_centers or self.start_from:
                return "Options 'k_min' and 'k_max' belong to k=auto, and here k is already set."
            if self.k_min and self.k_max and self.k_min > self.k_max:
                return f"k_min ({self.k_min}) is above k_max ({self.k_max})."
        if self.start_from and (
            fixed := self.model_fields_set & {"init", "columns", "exclude", "categories", "missing"}
        ):
            return f"Option '{min(fixed)}' cannot go with 'start_from': the model sets it."
        return None


NAMES = frozenset(Options.model_fields)
FIT_OPTIONS = NAMES - {"nearest"}
_FITTING_OPTIONS = NAMES - PREDICT_OPTIONS


def collect(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Gather the pairs of a query string, form or command line for `Options.parse`. A list's key may be repeated."""
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        values.setdefault(name, []).append(value)
    for name, repeats in values.items():
        if len(repeats) > 1 and name not in LIST_OPTIONS and len(set(repeats)) > 1:
            raise BadOptionError(f"Option {quoted(name)} is given more than once, with different values.")
    return {name: ",".join(repeats) if name in LIST_OPTIONS else repeats[0] for name, repeats in values.items()}


def _explain(error: ValidationError) -> str:
    first = error.errors(include_url=False, include_input=False)[0]
    name = first["loc"][0]
    if name == "k":
        return "Option 'k' must be auto, or a whole number from 1 to the number of rows."
    if name == "init_range":
        return "Option 'init_range' must be two finite numbers, [low, high]."
    cause = first["msg"].removeprefix("Value error, ").replace("Input should", "must").partition(", unable to")[0]
    return f"Option '{name}' {cause}." if cause.startswith("must") else f"Option '{name}' is not valid: {cause}."
