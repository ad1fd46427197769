"""Projects a clustering onto a plane by PCA, or places onto a map, for the plot, its steps and the web page."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kmeansd.inputs.preprocess.places import wrap_longitudes
from kmeansd.inputs.preprocess.products import multiply, orthonormalize
from kmeansd.inputs.source import Matrix, Picture
from kmeansd.model import Model
from kmeansd.model.sampling import take_rows
from kmeansd.outputs.maps import Map
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.outputs.palette import list_hex_colors
from kmeansd.outputs.wording import format_column, list_feature_names, percent
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.result import Frame, Projection
from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers
from kmeansd_kernels.data.sparse import SparseValues
from kmeansd_kernels.data.sphere import to_unit_vectors

PLOTTED_ROWS, PROJECTED_ROWS, STEPPED_ROWS = 20_000, 5_000, 4_000
MAX_FRAMES = 60
MAX_SPARSE_FEATURES = 400  # With these, a sample has `PROJECTED_ROWS` rows.
_MAX_VALUES = 2_000_000  # in the sample, so that wide data stays quick
_MIN_ROWS = 20  # shown of each cluster, however small its share
_CHUNK_ROWS = 2**18
_SECONDS_PAST_DEADLINE = 0.25  # A fit may use all of its time, and a few frames are still worth having.
_MAX_COLUMNS_FOR_SCATTER = 100  # Up to here, one product of all columns costs less than ten with a narrow basis.
_BINS = 60
_SHRINKAGE = 0.8  # Rows move this far to their centres, so that the spread between clusters dominates.


class _Plane(NamedTuple):
    axes: list[str]
    project: Callable[[Any], Floats]  # from the data's units


class Projector:
    """Projects onto the plane that best shows the clusters apart, unless it must be `comparable` between fits."""

    def __init__(self, outcome: AnyOutcome, max_rows: int, *, comparable: bool = False) -> None:
        prepared, model, rng = outcome.prepared, outcome.model, np.random.default_rng(0)
        values, width = prepared.values, prepared.preprocessor.width
        is_sparse = isinstance(values, SparseValues)
        max_rows = limit_sample_size(max_rows, min(width, MAX_SPARSE_FEATURES) if is_sparse else width)
        sampled = _sample_rows(outcome, max_rows, rng)
        labels = None if comparable else outcome.labels[sampled]
        rows = np.concatenate([sampled, _sample_small_clusters(outcome, sampled, max_rows)])
        self._values: Numbers | SparseValues
        self._outcome, self.map = outcome, None
        if isinstance(values, SparseValues):
            plane, self._values = _choose_sparse_plane(values.select(sampled), labels, model), values.select(rows)
        elif model.metric == "haversine":
            self._values = values[rows]
            self.map = Map(self._values[: len(sampled) if comparable else None])
            plane = _Plane(self.map.axes, self.map.project)
        else:
            self._values = take_rows(values, rows)
            plane = _choose_plane(self._values[: len(sampled)], labels, model, list_feature_names(prepared))
        self._plane = plane
        weights = None if isinstance(prepared.source, Picture) else prepared.weights  # Pixels are sampled by count.
        self._weights = np.ones(len(sampled)) if weights is None else weights[sampled]
        count = len(outcome.path)
        self._path = [outcome.path[round(index)] for index in np.linspace(0, count - 1, min(count, MAX_FRAMES))]
        points = plane.project(self._values)
        if prepared.preprocessor.width == 1:
            points[:, 1] = _stack_as_histogram(points[:, 0], rng)
        true_centers = prepared.source.true_centers if isinstance(prepared.source, Matrix) else None
        self.view = Projection(
            axes=plane.axes,
            points=points,
            labels=outcome.labels[rows],
            centers=plane.project(model.centroids),
            true_centers=None if true_centers is None else plane.project(np.asarray(true_centers[:max_rows])),
            colors=list_hex_colors(outcome, max([len(model.centroids), *(len(each.centroids) for each in self._path)])),
            frames=[],
        )
        if self.map:
            self.view["is_map"] = True

    def trace_territories(self) -> Iterator[tuple[int, Floats]]:
        """Yield each cluster with an outline of its sampled places."""
        assert self.map
        assert isinstance(self._values, np.ndarray)  # Sparse rows get no map.
        return self.map.trace_territories(self._values, self.view["labels"], self._outcome.model.centroids)

    def center_path(self) -> list[Floats]:
        """Return the projected centres at the start, and after evenly spaced iterations."""
        return [self._plane.project(each.centroids) for each in cancellable(self._path, self._outcome.control)]

    def frames(self) -> Iterator[tuple[int, Frame]]:
        """Yield frames with their index in the path: the last, the first, then ever finer steps while time lasts.

        An error that the fit did not measure is estimated from the sampled rows, scaled to match the final error.
        """
        outcome, model, last = self._outcome, self._outcome.model, len(self._path) - 1
        between = sorted(range(1, last), key=lambda index: -(index & -index))
        for index in dict.fromkeys([last, 0, *between]):
            if 0 < index < last and not outcome.control.has_time(-_SECONDS_PAST_DEADLINE):
                return
            snapshot = self._path[index]
            centers = to_unit_vectors(snapshot.centroids) if self.map else _scale(snapshot.centroids, model)
            values = self._values
            values = values if isinstance(values, SparseValues) else model.preprocessor.compress(values)
            arguments = values, centers, model.metric, model.scaling
            labels, distances = outcome.predict(*arguments, "cpu", outcome.control, True, snapshot.prices)
            if index == last and snapshot.prices is not None:  # Size limits may part rows that prices cannot.
                labels = self.view["labels"]
            mean = float(distances[: len(self._weights)] @ self._weights / (self._weights.sum() or 1))
            if index == last:
                scale = outcome.result.error / mean if mean else 1
            error = mean * scale if snapshot.error is None else snapshot.error
            projected = self._plane.project(snapshot.centroids)
            yield index, Frame(iteration=snapshot.iteration, error=error, centers=projected, labels=labels)


def limit_sample_size(max_rows: int, n_features: int) -> int:
    return min(max_rows, max(_MAX_VALUES // n_features, 50))


def _sample_rows(outcome: AnyOutcome, max_rows: int, rng: np.random.Generator) -> Indices:
    """Sample in a random order, so that no cluster is painted over another."""
    source, count = outcome.prepared.source, len(outcome.labels)
    if isinstance(source, Picture):
        return rng.choice(count, min(max_rows, source.rows), p=source.counts / source.counts.sum())
    return rng.choice(count, min(max_rows, count), replace=False)


def _sample_small_clusters(outcome: AnyOutcome, sampled: Indices, max_rows: int) -> Indices:
    labels, rows = outcome.labels, np.empty(0, np.int64)
    is_small = np.bincount(labels[sampled], minlength=len(outcome.model.centroids)) < _MIN_ROWS // 4
    for start in cancellable(range(0, len(labels), _CHUNK_ROWS), outcome.control):
        found = start + np.flatnonzero(is_small[labels[start : start + _CHUNK_ROWS]])
        rows = np.append(rows, found[~np.isin(found, sampled)])
        rows = rows[np.argsort(labels[rows], kind="stable")]
        rows = rows[np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows]) < _MIN_ROWS][:max_rows]
    return rows


def _choose_plane(sample: Numbers, labels: Labels | None, model: Model, names: list[str]) -> _Plane:
    if len(names) == 1:
        axes = [format_column(names[0], 70), ""]
        return _Plane(axes, lambda values: np.pad(values.astype(np.float64), [(0, 0), (0, 1)]))
    if len(names) == 2 and model.metric != "cosine":
        axes, places = [format_column(name, 70) for name in names], model.preprocessor.places
        return _Plane(axes, lambda values: wrap_longitudes(values.astype(np.float64), places))
    centred = _scale_and_normalize(sample, model)
    mean = centred.mean(axis=0)
    centred -= mean
    unit = max(centred.max(), -centred.min(), np.abs(model.centers - mean).max(), np.finfo(float).tiny)
    centred *= 1 / unit  # This keeps the squares in range.
    shrunk = centred
    if labels is not None:  # The result is off by a constant factor, which changes no direction.
        shrunk = ((model.centers - mean) / unit * (_SHRINKAGE / (1 - _SHRINKAGE))).take(labels, axis=0)
        shrunk += centred
    components = _find_principal_components(shrunk)
    points = multiply(centred, components)
    shares = np.einsum("ra,ra->a", points, points) / (np.einsum("rf,rf", centred, centred) or 1)
    axes = [
        f"Axis {number} ({percent(share)} of variance): {_describe_loadings(component, names)}"
        for number, (component, share) in enumerate(zip(components.T, shares.tolist(), strict=True), 1)
    ]

    def project(values: Numbers) -> Floats:
        scaled = _scale_and_normalize(values, model)
        scaled -= mean
        return multiply(scaled, components)

    return _Plane(axes, project)


def _choose_sparse_plane(sample: SparseValues, labels: Labels | None, model: Model) -> _Plane:
    """Choose it among the columns that hold most of the sample's squared length."""

    def to_rows(values: SparseValues) -> Any:
        rows = values.to_scipy().astype(np.float64)
        if model.metric == "cosine":
            rows.data /= (
                np.sqrt(rows.multiply(rows).sum(axis=1)).clip(np.finfo(float).tiny).repeat(np.diff(rows.indptr))
            )
        return rows

    def narrow(values: SparseValues | Numbers) -> Numbers:
        return to_rows(values)[:, columns].toarray() if isinstance(values, SparseValues) else values[:, columns]

    columns = np.sort(np.argsort(-to_rows(sample).power(2).sum(axis=0), kind="stable")[:MAX_SPARSE_FEATURES])
    narrowed = replace(model, centers=narrow(model.centroids), metric="euclidean", scaling=None)
    plane = _choose_plane(narrow(sample), labels, narrowed, [f"#{column}" for column in columns])
    return _Plane(plane.axes, lambda values: plane.project(narrow(values)))


def _scale(values: Numbers, model: Model) -> Floats:
    values = model.preprocessor.compress(values)
    return (values - model.scaling.offset) / model.scaling.scale if model.scaling else values.astype(np.float64)


def _scale_and_normalize(values: Numbers, model: Model) -> Floats:
    scaled = _scale(values, model)
    if model.metric == "cosine":
        scaled /= np.linalg.norm(scaled, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    return scaled


def _find_principal_components(centred: Floats) -> Floats:
    """Find the first two by randomized subspace iteration (Halko, Martinsson and Tropp, 2011)."""
    n_features = centred.shape[1]
    scatter = multiply(centred.T, centred) if n_features <= _MAX_COLUMNS_FOR_SCATTER else None

    def apply_scatter(basis: Floats) -> Floats:
        return multiply(centred.T, multiply(centred, basis)) if scatter is None else scatter @ basis

    basis = np.random.default_rng(0).standard_normal((n_features, min(n_features, 10)))
    for _ in range(4):
        basis = orthonormalize(apply_scatter(basis))
    components: Floats = basis @ np.linalg.eigh(basis.T @ apply_scatter(basis)).eigenvectors[:, :-3:-1]
    components *= np.sign(components[np.abs(components).argmax(axis=0), [0, 1]])
    return components


def _describe_loadings(component: Floats, names: list[str]) -> str:
    sizes = np.abs(component)
    leading = [index for index in np.argsort(-sizes)[:2] if sizes[index] >= sizes.max() / 3]
    return ", ".join(f"{'+' if component[index] > 0 else '−'} {format_column(names[index], 22)}" for index in leading)


def _stack_as_histogram(positions: Floats, rng: np.random.Generator) -> Floats:
    """Return heights that pile one column's rows into the shape of their histogram."""
    bins = ((positions - positions.min()) / (np.ptp(positions) or 1) * (_BINS - 1)).round().astype(np.intp)
    counts = np.bincount(bins)
    heights: Floats = rng.random(len(bins)) * counts[bins] / counts.max()
    return heights
