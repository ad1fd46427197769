"""How a source becomes features: learnt in a fit, kept with the model, and applied again to new rows."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from kmeansd.inputs.source import Source
from kmeansd.schema.result import Column
from kmeansd_kernels.arrays import Floats, Numbers


@dataclass(frozen=True, slots=True)
class ColumnSpec:
    """A table's column: one feature if it is numeric, or one for each of its categories."""

    name: str
    fill: float = 0.0  # stands in for a blank number
    decimal: str = "."  # settles numbers such as 1,234 where new rows cannot
    unit: str = ""  # typed after each number
    categories: list[str] | None = None
    shares: list[float] | None = None  # of the rows in each category; they stand in for a blank

    @property
    def width(self) -> int:
        return 1 if self.categories is None else len(self.categories)

    @property
    def features(self) -> list[str]:
        return [self.name] if self.categories is None else [f"{self.name}={value}" for value in self.categories]


@dataclass(frozen=True, slots=True)
class Preprocessor:
    kind: Literal["matrix", "table", "image"]
    width: int  # the number of features
    ingredients: tuple[ColumnSpec, ...] = ()  # of a table
    vectors: str | None = None  # the column that a matrix came from

    @property
    def features(self) -> list[str] | None:
        return [name for each in self.ingredients for name in each.features] or None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        ingredients = tuple(ColumnSpec(**each) for each in stored["ingredients"])
        return cls(stored["kind"], stored["width"], ingredients, stored.get("vectors"))


@dataclass(slots=True)
class Prepared:
    """What the engine is given. For a picture, a row is a distinct colour."""

    source: Source
    preprocessor: Preprocessor
    values: Numbers  # (rows, features), in the data's units, with blanks filled
    weights: Floats | None = None
    columns: list[Column] | None = None
    warnings: list[str] = field(default_factory=list)
