"""A preprocessor says how a source becomes features. A fit learns it, the model keeps it, and predictions repeat it.

The field names of `Preprocessor` and its parts are the keys of the `.model` format, so they cannot be renamed.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeVar

import numpy as np

from kmeansd.inputs.preprocess.impute import Imputer
from kmeansd.inputs.preprocess.places import Place, unwrap_longitudes, wrap, wrap_longitudes
from kmeansd.inputs.preprocess.tails import Tail, compress, expand
from kmeansd.inputs.source import Source
from kmeansd.schema.result import Column
from kmeansd_kernels.arrays import Floats, Indices, Numbers
from kmeansd_kernels.config import Scale
from kmeansd_kernels.data.segmented import DenseValues
from kmeansd_kernels.data.sparse import SparseValues, Values

RowsT = TypeVar("RowsT", bound=DenseValues)

_TILE_VALUES = 2**16


@dataclass(frozen=True, slots=True)
class ColumnSpec:
    """How a table's column is encoded: one-hot if it has categories, or else as one feature."""

    name: str
    fill: float = 0.0  # replaces a blank number, where there is no imputer
    decimal: str = "."  # decides numbers such as 1,234 where new rows do not
    unit: str = ""  # typed after each number
    categories: list[str] | None = None
    shares: list[float] | None = None  # of the rows in each category; they replace a blank likewise
    missing: list[float] = field(default_factory=list)  # the codes that mean a blank
    date_format: str | None = None  # of a column of dates, whose feature is days since 1970
    reads_magnitudes: bool = False  # "5K" is 5,000; in a model of format 1 it is a damaged cell
    is_boolean: bool = False  # true is 1, and false is 0
    scores: dict[str, float] | None = None  # of the answers on a rating scale

    @property
    def is_text(self) -> bool:
        return bool(self.categories or self.scores)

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
    tails: tuple[Tail, ...] = ()  # the features that are logged or capped
    imputer: Imputer | None = None
    places: tuple[Place, ...] = ()
    on_globe: bool = False  # A table's two features go to the engine as they are, for haversine distance.
    first_index: int | None = None  # of a model fitted on LIBSVM: the index that feature 0 has there

    @property
    def column_specs(self) -> tuple[ColumnSpec, ...]:
        return self.ingredients

    @property
    def features(self) -> list[str] | None:
        return [name for spec in self.column_specs for name in spec.features] or None

    @property
    def feature_names(self) -> list[str]:
        """A matrix's features are named by their position."""
        return self.features or [f"#{index}" for index in range(self.width)]

    @property
    def is_one_hot(self) -> Numbers:
        flags = [spec.categories is not None for spec in self.column_specs for _ in range(spec.n_features)]
        return np.array(flags) if flags else np.zeros(self.width, bool)

    @property
    def compresses(self) -> bool:
        """Tell whether the engine is given the rows after `compress`, and not as they are."""
        return bool(self.tails or self.places) and not self.on_globe

    def compress(self, values: RowsT, *, with_caps: bool = True) -> RowsT | Floats:
        """Wrap, cap and log rows or centres in the data's units. Scaling comes after this."""
        if not (self.tails or self.places):
            return values
        compressed, step = np.empty(values.shape), max(_TILE_VALUES // values.shape[1], 1024)
        for start in range(0, len(values), step):
            tile = compressed[start : start + step]
            tile[:] = values[start : start + step]
            compress(wrap_longitudes(tile, self.places), self.tails, with_caps=with_caps)
        return compressed

    def read_feature(self, rows: Numbers, feature: int) -> Numbers:
        """Return a feature as its caps see it, which for a longitude is wrapped."""
        place = next((each for each in self.places if each.longitude == feature), None)
        return wrap(rows[:, feature], place.west) if place else rows[:, feature]

    def find_capped(self, rows: Numbers, tail: Tail) -> Numbers:
        column = self.read_feature(rows, tail.feature)
        is_capped: Numbers = column != tail.cap(column)
        return is_capped

    def expand(self, compressed: Floats) -> Floats:
        """Bring rows or centres back to the data's units, in place."""
        return unwrap_longitudes(expand(compressed, self.tails), self.places)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        specs = tuple(ColumnSpec(**each) for each in stored["ingredients"])
        tails = tuple(Tail(**each) for each in stored.get("tails", ()))
        imputer = Imputer(**stored["imputer"]) if stored.get("imputer") else None
        places, on_globe = tuple(Place(**each) for each in stored.get("places", ())), stored.get("on_globe", False)
        features = stored["kind"], stored["width"], specs, stored.get("vectors")
        return cls(*features, tails, imputer, places, on_globe, stored.get("first_index"))


@dataclass(slots=True)
class Prepared:
    """The features and weights that the engine is given. For a picture, a row is a distinct colour."""

    source: Source
    preprocessor: Preprocessor
    values: Values  # (rows, features), in the data's units, with blanks filled
    weights: Floats | None = None
    columns: list[Column] | None = None
    warnings: list[str] = field(default_factory=list)
    blanks: Numbers | None = None  # (rows, features): true where a value was filled; None if none was
    blank_rows: Indices | None = None  # the rows with nothing but blanks; None if there are none
    compressed: DenseValues | None = None  # `values` after caps, logs and wraps; read it as `clustered`
    scale: Scale = "none"  # what a fit is to do to `clustered`
    flags: list[int] = field(default_factory=list)  # the features that have one value, with rare exceptions

    @property
    def dense(self) -> DenseValues:
        """Return `values`, for the steps that no sparse matrix reaches."""
        assert not isinstance(self.values, SparseValues)
        return self.values

    @property
    def clustered(self) -> Values:
        """Return the matrix that the engine is given."""
        return self.values if self.compressed is None else self.compressed
