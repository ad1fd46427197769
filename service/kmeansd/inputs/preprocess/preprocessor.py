"""A preprocessor says how a source becomes features. A fit learns it, the model keeps it, and predictions repeat it.

The field names of `ColumnSpec` and `Preprocessor` are the keys of the `.model` format, so they cannot be renamed.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from kmeansd.inputs.source import Source
from kmeansd.schema.result import Column
from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.data.segmented import DenseValues


@dataclass(frozen=True, slots=True)
class ColumnSpec:
    """How a table's column is encoded: as one feature if it is numeric, or else one-hot."""

    name: str
    fill: float = 0.0  # replaces a blank number
    decimal: str = "."  # decides numbers such as 1,234 where new rows do not
    unit: str = ""  # typed after each number
    categories: list[str] | None = None
    shares: list[float] | None = None  # of the rows in each category; they replace a blank

    @property
    def n_features(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    @property
    def features(self) -> list[str]:
        return [self.name] if self.categories is None else [f"{self.name}={value}" for value in self.categories]


@dataclass(frozen=True, slots=True)
class Preprocessor:
    kind: Literal["matrix", "table", "image"]
    width: int  # the number of features
    ingredients: tuple[ColumnSpec, ...] = ()  # of a table; code reads them as `column_specs`
    vectors: str | None = None  # the column that a matrix came from

    @property
    def column_specs(self) -> tuple[ColumnSpec, ...]:
        return self.ingredients

    @property
    def features(self) -> list[str] | None:
        return [name for spec in self.column_specs for name in spec.features] or None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        specs = tuple(ColumnSpec(**each) for each in stored["ingredients"])
        return cls(stored["kind"], stored["width"], specs, stored.get("vectors"))


@dataclass(slots=True)
class Prepared:
    """The features and weights that the engine is given. For a picture, a row is a distinct colour."""

    source: Source
    preprocessor: Preprocessor
    values: DenseValues  # (rows, features), in the data's units, with blanks filled
    weights: Floats | None = None
    columns: list[Column] | None = None
    warnings: list[str] = field(default_factory=list)
