"""What the service says about stored things and failures. The server writes these, and the client reads them."""

from datetime import datetime
from typing import Any, Generic, Literal, NotRequired, Self, TypeVar, get_args

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from kmeansd.schema import display
from kmeansd.schema.errors import KmeansdError, explain
from kmeansd.schema.result import Cap, Log, Wrap

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
SourceKind = Literal["matrix", "table", "image"]
STATUSES: tuple[Status, ...] = get_args(Status)
MAX_LIFETIME_SECONDS = 86_400
ACTIVE: tuple[Status, ...] = ("queued", "running")


class Problem(BaseModel):
    """A failure, as RFC 9457 describes it."""

    type: str
    title: str
    status: int
    detail: str

    @classmethod
    def of(cls, error: BaseException) -> Self:
        known = explain(error) or KmeansdError("kmeansd met a fault of its own. Its log says where.")
        return cls.titled(known.title, known.status, str(known))

    @classmethod
    def titled(cls, title: str, status: int, detail: str) -> Self:
        return cls(type="urn:kmeansd:" + title.lower().replace(" ", "-"), title=title, status=status, detail=detail)

    def to_error(self) -> KmeansdError:
        kinds = [KmeansdError]
        for kind in kinds:
            if kind.title == self.title:
                return kind(self.detail)
            kinds += kind.__subclasses__()
        return KmeansdError(self.detail)


class Record(BaseModel):
    id: str
    created_at: datetime


class Dataset(Record):
    kind: SourceKind
    rows: int
    columns: int
    column_names: list[str] | None = Field(None, description="Of a table.")
    nonzeros: int | None = Field(None, description="The stored values of a sparse matrix.")
    warnings: list[str] = []
    file: str | None = Field(None, description="Its name in the operator's read-only folder, if it lies there.")


class ModelSummary(Record):
    kind: SourceKind
    k: int
    columns: int = Field(description="The length of a centroid.")
    metric: str


class ModelScaling(TypedDict):
    """Each feature is capped, then logged or wrapped, and then compared as (value - offset) / scale."""

    offset: list[float]
    scale: list[float]
    caps: NotRequired[list[Cap]]
    logs: NotRequired[list[Log]]
    wraps: NotRequired[list[Wrap]]


class ModelDetail(ModelSummary):
    centroids: list[list[float]] = Field(description="In the data's own units.")
    counts: list[float] = Field(description="The weight of rows behind each centroid.")
    prices: list[float] | None = Field(default=None, description="Under size limits: added to squared distances.")
    features: list[str] | None = None
    names: list[str] | None = Field(default=None, description="Each cluster's, if its fit included `profile`.")
    sizes: list[int] | None = Field(default=None, description="Each cluster's rows, if its fit included `profile`.")
    scaling: ModelScaling | None = None

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        return [(name, getattr(self, name)) for name in ("id", "kind", "k", "columns", "metric")]

    def _repr_html_(self) -> str:
        return display.render_model(self)


class AliasTarget(BaseModel, extra="forbid"):
    model: str = Field(description="A model's id, or another alias, whose present model is taken.")


class Alias(BaseModel):
    """A name that works wherever a model's id does."""

    name: str
    model: str
    created_at: datetime
    updated_at: datetime = Field(description="When it was last pointed at a model.")


class Renewal(BaseModel, extra="forbid"):
    ids: list[str] = Field(description="Of temporary datasets, jobs and models.")
    seconds: int = Field(ge=0, le=MAX_LIFETIME_SECONDS, description="How long they stay, from now.")


class Progress(BaseModel):
    stage: str
    done: int
    limit: int = Field(description="The stage may end sooner.")


class Job(Record):
    status: Status
    progress: Progress | None = None
    attempts: int = Field(description="How often a worker has begun it.")
    dataset: str | None = None
    model: str | None = Field(None, description="Set once it has succeeded.")
    problem: Problem | None = Field(None, description="Set once it has failed.")
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ACTIVE


RecordT = TypeVar("RecordT", bound=BaseModel)


class Page(BaseModel, Generic[RecordT]):
    items: list[RecordT] = Field(description="Newest first.")
    next: int | None = Field(description="The `cursor` of the following page; null on the last.")
