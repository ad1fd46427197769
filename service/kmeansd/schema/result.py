"""What a fit or a prediction answers. Plain dataclasses, cheap to build; pydantic only describes and rebuilds them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Annotated, Any, Literal, NotRequired, Self, cast

import numpy as np
from pydantic import GetPydanticSchema, TypeAdapter, WithJsonSchema
from pydantic_core import core_schema
from typing_extensions import TypedDict

from kmeansd.schema import display
from kmeansd_kernels import result as kernel_result
from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.result import Snapshot, Stop


def _array_of(dtype: type) -> GetPydanticSchema:
    return GetPydanticSchema(lambda *_: core_schema.no_info_plain_validator_function(partial(np.asarray, dtype=dtype)))


def _dict_of(record: type) -> GetPydanticSchema:
    """Describe a dict that has the fields of one of the kernels' dataclasses."""
    typed = cast(Any, TypedDict)(record.__name__, record.__annotations__)
    return GetPydanticSchema(lambda _, handler: handler(typed))


_INTEGER_LIST = {"type": "array", "items": {"type": "integer"}}
_INTEGERS = WithJsonSchema(_INTEGER_LIST)
_NUMBERS = {"type": "array", "items": {"type": "number"}}
LabelArray = Annotated[Labels, _array_of(np.int32), _INTEGERS]
LabelMatrix = Annotated[Labels, _array_of(np.int32), WithJsonSchema({"type": "array", "items": _INTEGER_LIST})]
IndexArray = Annotated[Indices, _array_of(np.int64), _INTEGERS]
Vector = Annotated[Floats, _array_of(np.float64), WithJsonSchema(_NUMBERS)]
Centroids = Annotated[Floats, _array_of(np.float64), WithJsonSchema({"type": "array", "items": _NUMBERS})]
DistanceMatrix = Centroids
KScore = Annotated[dict[str, Any], _dict_of(kernel_result.KScore)]
Metrics = Annotated[dict[str, Any], _dict_of(kernel_result.Metrics)]


class Cap(TypedDict):
    """Values of this feature beyond `low` or `high`, in the data's units, were moved to it. Null is no limit."""

    feature: str
    low: float | None
    high: float | None


class Log(TypedDict):
    """This feature's values became asinh(value / divisor)."""

    feature: str
    divisor: float


class Wrap(TypedDict):
    """This longitude was moved by whole turns, to lie from `west` up to `west` + 360."""

    feature: str
    west: float


class Scaling(TypedDict):
    """Each feature was capped, then logged or wrapped, and then clustered as (value - offset) / scale."""

    offset: Vector
    scale: Vector
    caps: NotRequired[list[Cap]]
    logs: NotRequired[list[Log]]
    wraps: NotRequired[list[Wrap]]


class Column(TypedDict):
    """One input column. An unused one has a reason; a numeric one has a count of non-blank cells and their mean."""

    name: str
    used: bool
    reason: NotRequired[str]
    count: NotRequired[int]
    mean: NotRequired[float]
    missing: NotRequired[list[float]]  # the codes in it that were read as blanks
    scores: NotRequired[dict[str, float]]  # the number for each answer, if it is a rating scale


class Step(TypedDict):
    centroids: Centroids
    error: float


class Trait(TypedDict):
    """A numeric feature on which a cluster stands out. `deviations` is how far, in overall standard deviations."""

    column: str
    level: str
    mean: float
    overall_mean: float
    deviations: float
    dates: NotRequired[list[str]]  # the two means, where they are days since 1970


class CommonValue(TypedDict):
    """A cluster's commonest value in a text column, with its share there and among all rows."""

    column: str
    value: str
    share: float
    overall_share: float


class Segment(TypedDict):
    """One cluster's profile. `typical_rows` are nearest its centre, from 0; `examples` are their names or ids.

    `size` and `share` leave out `blank_rows`, those with nothing but blanks. `means` follows the order of `features`.
    """

    cluster: int
    name: str
    summary: str
    size: int
    share: float
    traits: list[Trait]
    common_values: list[CommonValue]
    typical_rows: list[int]
    examples: list[str]
    example_column: NotRequired[str]
    means: NotRequired[list[float]]
    words: NotRequired[list[str]]
    blank_rows: NotRequired[int]
    stability: NotRequired[float]


class Frame(TypedDict):
    """The centres after an iteration (0 is the start), and the label that they give each projected point."""

    iteration: int
    error: float
    centers: Centroids
    labels: LabelArray


class Projection(TypedDict):
    """A sample of the rows, and the centres, as x and y. There are frames where the history was asked for."""

    axes: list[str]
    points: Centroids
    labels: LabelArray
    centers: Centroids
    true_centers: Centroids | None
    colors: list[str]
    frames: list[Frame]
    is_map: NotRequired[bool]  # x and y are km east and north, to be drawn on one scale


@dataclass(slots=True, kw_only=True, eq=False)
class Answer:
    def to_dict(self) -> dict[str, Any]:
        """Return the fields that have a value, as the JSON reply holds them, but with NumPy arrays."""
        return {name: value for name in self.__dataclass_fields__ if (value := getattr(self, name)) is not None}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        answer: Self = _adapter(cast(type, cls)).validate_python(values)
        return answer

    @classmethod
    def json_schema(cls, ref_template: str = "#/$defs/{model}") -> dict[str, Any]:
        return _adapter(cast(type, cls)).json_schema(ref_template=ref_template)


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Result(Answer):
    """A clustering. Labels are the nearest centroids after scaling; centroids are in the data's own units.

    Under size limits, a label is the centroid of least squared distance plus price.
    """

    k: int
    sizes: IndexArray
    error: float
    inertia: float
    iterations: int
    stopped: Stop
    algorithm: str
    metric: Literal["haversine"] | None = None  # Only this one may be chosen by the fit, and gives distances a unit.
    device: str
    seed: int
    seconds: float
    warnings: list[str] = field(default_factory=list)
    model: str | None = None
    features: list[str] | None = None
    centroids: Centroids
    prices: Vector | None = None
    palette: list[str] | None = None
    medoids: IndexArray | None = None
    scaling: Scaling | None = None
    columns: list[Column] | None = None
    k_scores: list[KScore] | None = None
    metrics: Metrics | None = None
    stability: Vector | None = None
    profile: list[Segment] | None = None
    projection: Projection | None = None
    start: Step | None = None
    history: list[Step] | None = None
    labels: LabelArray
    distances: Vector | None = None

    def __repr__(self) -> str:
        return display.format_result(self)

    def _repr_html_(self) -> str:
        return display.render_result(self)

    def set_history(self, path: Iterable[Snapshot]) -> None:
        """Fill `start` and `history` from the path of a fit that measured every iteration."""
        self.start, *self.history = (Step(centroids=each.centroids, error=cast(float, each.error)) for each in path)


@dataclass(slots=True, kw_only=True, eq=False, repr=False)
class Prediction(Answer):
    """New rows' labels under a model and any prices that it has, their plain distances, and the mean of those."""

    k: int
    error: float
    warnings: list[str] = field(default_factory=list)
    model: str | None = None
    labels: LabelArray
    distances: Vector
    anomaly_scores: Vector | None = None
    nearest_labels: LabelMatrix | None = None
    nearest_distances: DistanceMatrix | None = None

    def __repr__(self) -> str:
        return display.format_prediction(self)

    def _repr_html_(self) -> str:
        return display.render_prediction(self)
