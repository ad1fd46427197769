"""Every option, once. The query string, form, JSON body, command line, Python call and OpenAPI derive from it."""

from collections.abc import Iterable, Mapping, Set
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kmeansd.schema.errors import BadOptionError, quoted, suggestion
from kmeansd.schema.option_types import Count, Delimiter, Encoding, Extras, Init, Names, Positive, Range, Weights
from kmeansd_kernels.config import Algorithm, Config, Device, EmptyPolicy
from kmeansd_kernels.metric import MetricName

Output = Literal["json", "csv", "parquet", "npz", "plot", "steps", "image"]

LIST_OPTIONS = frozenset({"init_range", "weights", "columns", "exclude", "include"})
READING_OPTIONS = {"delimiter", "decimal", "header", "encoding", "sheet"}
COLUMN_CHOICES = frozenset({"columns", "exclude"})
PREDICT_OPTIONS = READING_OPTIONS | COLUMN_CHOICES | {"include", "device", "output"}
FLAG_OPTIONS = frozenset({"header", "save"})
_OTHER_TOOLS_NAMES = {"n_clusters": "k", "clusters": "k", "random_state": "seed", "sample_weight": "weights"}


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
    algorithm: Algorithm = Field(default="auto", description="The method; auto gives the best result for the time.")
    metric: MetricName | None = Field(
        default=None, description="The distance. Unset, euclidean, or manhattan for medians. Medoids takes any."
    )
    init: Init = Field(
        default="k-means++", description="How to pick the first centres, or a matrix in the data's units."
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
    scale: Literal["auto", "none", "standard", "minmax"] = Field(
        default="auto",
        description="How to scale columns; auto is standard for tables, none for matrices and under cosine.",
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
        description="A model's id or, with no server, its file: begin at its centres, and keep its cluster numbers "
        "and preprocessing.",
    )
    include: Extras = Field(
        default=(), description="Extra result fields: distances, metrics, history, profile, projection."
    )
    device: Device = Field(default="auto", description="Where to compute. One that is not there is refused.")
    output: Output = Field(default="json", description="The form of the answer.")
    save: bool = Field(default=False, description="Store a model, and add its id to the result.")

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        """From JSON or Python values, or their spellings as text. None and "" mean unset."""
        given = {}
        for name, value in fields.items():
            if name not in NAMES:
                nearest = suggestion(_OTHER_TOOLS_NAMES.get(name, name), NAMES, cutoff=0)
                raise BadOptionError(f"Unknown option {quoted(name)}.{nearest}")
            if isinstance(value, bool) and name not in FLAG_OPTIONS:
                raise BadOptionError(f"Option '{name}' cannot be true or false.")
            if value is not None and not (isinstance(value, str) and not value):
                given[name] = value
        try:
            options = cls.model_validate(given)
        except ValidationError as error:
            raise BadOptionError(_explain(error)) from None
        if conflict := options._method_conflict() or options._start_conflict():
            raise BadOptionError(conflict)
        return options

    def given(self) -> dict[str, Any]:
        """The options that were set, as JSON values that `parse` takes back."""
        return self.model_dump(mode="json", exclude_unset=True)

    def including(self, extra: str) -> Self:
        return self.model_copy(update={"include": tuple(dict.fromkeys((*self.include, extra)))})

    def refuse(self, names: Set[str], reason: str) -> None:
        if given := self.model_fields_set & names:
            raise BadOptionError(f"Option '{min(given)}' {reason}.")

    def check_for_prediction(self) -> None:
        reason = "belongs to a fit, not to predict. For a fit that keeps these clusters, use 'start_from'"
        self.refuse(_FITTING_OPTIONS, reason)
        if extras := [each for each in self.include if each != "distances"]:
            raise BadOptionError(f"include={extras[0]} {reason}.")

    def config(self, is_table: bool) -> Config:
        metric = self.metric or ("manhattan" if self.algorithm == "medians" else "euclidean")
        automatic_scale: Literal["standard", "none"] = "standard" if is_table and metric != "cosine" else "none"
        return Config(
            k=None if self.k == "auto" else self.k,
            k_min=self.k_min,
            k_max=self.k_max,
            algorithm=self._method(metric),
            metric=metric,
            scale=automatic_scale if self.scale == "auto" else self.scale,
            init=self.init,
            init_range=self.init_range,
            seed=self.seed,
            n_init=self.n_init,
            max_iter=self.max_iter,
            tol=self.tol,
            sample_rate=self.sample_rate,
            empty=self.empty,
            device=self.device,
            distances="distances" in self.include or "profile" in self.include or self.output in ("csv", "parquet"),
            metrics="metrics" in self.include,
            history="history" in self.include,
        )

    def _method(self, metric: MetricName) -> Algorithm:
        if (self.algorithm, metric) == ("auto", "manhattan"):
            return "medians"
        if self.output == "steps" and "algorithm" not in self.model_fields_set:
            return "batch"  # auto has all but placed its centres before its first iteration
        return self.algorithm

    def _method_conflict(self) -> str | None:
        if self.sample_rate is not None and self.algorithm != "sampled":
            return f"Option 'sample_rate' belongs to algorithm=sampled, not to {self.algorithm}."
        if self.metric == "manhattan" and self.algorithm not in ("auto", "medians", "medoids"):
            return f"metric=manhattan belongs to algorithm=medians or medoids, not to {self.algorithm}."
        if self.algorithm == "medians" and self.metric not in (None, "manhattan"):
            return f"algorithm=medians takes metric=manhattan, not {self.metric}."
        return None

    def _start_conflict(self) -> str | None:
        has_centers = not isinstance(self.init, str)
        if self.init_range is not None:
            if has_centers or self.init != "uniform":
                return "Option 'init_range' belongs to init=uniform."
            if self.init_range[0] >= self.init_range[1]:
                return "Option 'init_range' must be [low, high], with low below high."
        if has_centers and self.k not in ("auto", len(self.init)):
            return f"k is {self.k}, but 'init' has {len(self.init)} centres."
        if self.k_min or self.k_max:
            if self.k != "auto" or has_centers or self.start_from:
                return "Options 'k_min' and 'k_max' belong to k=auto, and here k is already set."
            if self.k_min and self.k_max and self.k_min > self.k_max:
                return f"k_min ({self.k_min}) is above k_max ({self.k_max})."
        if self.start_from and (fixed := self.model_fields_set & {"init", "columns", "exclude"}):
            return f"Option '{min(fixed)}' cannot go with 'start_from': the model sets it."
        return None


NAMES = frozenset(Options.model_fields)
_FITTING_OPTIONS = NAMES - PREDICT_OPTIONS


def collect(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The fields of a query string, form or command line, for `Options.parse`. A list's key may be repeated."""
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
