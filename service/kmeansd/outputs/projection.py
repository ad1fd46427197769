"""A clustering on a plane: what the plot, its steps and the web page all draw."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kmeansd.inputs.source import Matrix, Picture
from kmeansd.model import Model
from kmeansd.outputs.outcome import AnyOutcome
from kmeansd.outputs.palette import hex_colors
from kmeansd.outputs.wording import feature_names, percent, spoken
from kmeansd.runtime.cancellation import cancellable
from kmeansd.schema.result import Frame, Projection
from kmeansd_kernels import engine
from kmeansd_kernels.arrays import Floats, Indices, Labels, Numbers

PLOTTED_ROWS, PROJECTED_ROWS, STEPPED_ROWS = 20_000, 5_000, 4_000
MAX_FRAMES = 60
_MAX_VALUES = 2_000_000  # in the sample, so that wide data stays quick
_MIN_ROWS = 20  # shown of each cluster, however small its share
_CHUNK_ROWS = 2**18
_SECONDS_PAST_DEADLINE = 0.25  # a fit may use all of its time, and a few frames are still worth having
_BINS = 60
_PULL = 0.8  # of each row to its centre, so that the spread between clusters outweighs that within them


class _Plane(NamedTuple):
    axes: list[str]
    place: Callable[[Numbers], Floats]  # from the data's units


class Projector:
    """The plane is the one that best shows the clusters apart, unless it must be `comparable` between fits."""

    def __init__(self, outcome: AnyOutcome, most_rows: int, *, comparable: bool = False) -> None:
        prepared, model, rng = outcome.prepared, outcome.model, np.random.default_rng(0)
        most_rows = sample_size(most_rows, prepared.preprocessor.width)
        drawn = _draw_rows(outcome, most_rows, rng)
        labels = None if comparable else outcome.labels[drawn]
        self._plane = plane = _plane(prepared.values[drawn], labels, model, feature_names(prepared))
        rows = np.concatenate([drawn, _rows_of_small_clusters(outcome, drawn, most_rows)])
        self._outcome, self._values = outcome, prepared.values[rows]
        self._weights = (
            np.ones(len(drawn))
            if isinstance(prepared.source, Picture) or prepared.weights is None
            else prepared.weights[drawn]
        )
        count = len(outcome.path)
        self._path = [outcome.path[round(place)] for place in np.linspace(0, count - 1, min(count, MAX_FRAMES))]
        points = plane.place(self._values)
        if prepared.preprocessor.width == 1:
            points[:, 1] = _heights(points[:, 0], rng)
        truth = prepared.source.true_centers if isinstance(prepared.source, Matrix) else None
        self.view = Projection(
            axes=plane.axes,
            points=points,
            labels=outcome.labels[rows],
            centers=plane.place(model.centroids),
            true_centers=None if truth is None else plane.place(np.asarray(truth[:most_rows])),
            colors=hex_colors(outcome, max([len(model.centroids), *(len(each.centroids) for each in self._path)])),
            frames=[],
        )

    def trail(self) -> list[Floats]:
        """The centres at the start, and after iterations that are evenly spread."""
        return [self._plane.place(each.centroids) for each in cancellable(self._path, self._outcome.control)]

    def frames(self) -> Iterator[tuple[int, Frame]]:
        """Each with its place in the trail: the last, the first, and then ever finer steps while there is time.

        An error that the fit did not measure is the final one, scaled as that of the drawn rows is.
        """
        outcome, model, last = self._outcome, self._outcome.model, len(self._path) - 1
        between = sorted(range(1, last), key=lambda place: -(place & -place))
        for place in dict.fromkeys([last, 0, *between]):
            if 0 < place < last and not outcome.control.has_time(-_SECONDS_PAST_DEADLINE):
                return
            at = self._path[place]
            centers = _scaled(at.centroids, model)
            labels, distances = engine.predict(
                self._values, centers, model.metric, model.scaling, "cpu", outcome.control
            )
            mean = float(distances[: len(self._weights)] @ self._weights / (self._weights.sum() or 1))
            if place == last:
                scale = outcome.result.error / mean if mean else 1
            error = mean * scale if at.error is None else at.error
            yield (
                place,
                Frame(iteration=at.iteration, error=error, centers=self._plane.place(at.centroids), labels=labels),
            )


def sample_size(most_rows: int, width: int) -> int:
    return min(most_rows, max(_MAX_VALUES // width, 50))


def _draw_rows(outcome: AnyOutcome, most: int, rng: np.random.Generator) -> Indices:
    """In a random order, so that no cluster is painted over another."""
    source, count = outcome.prepared.source, len(outcome.labels)
    if isinstance(source, Picture):
        return rng.choice(count, min(most, source.rows), p=source.counts / source.counts.sum())
    return rng.choice(count, min(most, count), replace=False)


def _rows_of_small_clusters(outcome: AnyOutcome, drawn: Indices, most: int) -> Indices:
    labels, rows = outcome.labels, np.empty(0, np.int64)
    is_small = np.bincount(labels[drawn], minlength=len(outcome.model.centroids)) < _MIN_ROWS // 4
    for start in cancellable(range(0, len(labels), _CHUNK_ROWS), outcome.control):
        found = start + np.flatnonzero(is_small[labels[start : start + _CHUNK_ROWS]])
        rows = np.append(rows, found[~np.isin(found, drawn)])
        rows = rows[np.argsort(labels[rows], kind="stable")]
        rows = rows[np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows]) < _MIN_ROWS][:most]
    return rows


def _plane(sample: Numbers, labels: Labels | None, model: Model, names: list[str]) -> _Plane:
    if len(names) == 1:
        return _Plane([spoken(names[0], 70), ""], lambda values: np.pad(values.astype(np.float64), [(0, 0), (0, 1)]))
    if len(names) == 2 and model.metric != "cosine":
        return _Plane([spoken(name, 70) for name in names], lambda values: values.astype(np.float64))
    centred = _as_clustered(sample, model)
    middle = centred.mean(axis=0)
    centred -= middle
    gathered = centred
    if labels is not None:  # but for a factor, which turns no direction
        gathered = ((model.centers - middle) * (_PULL / (1 - _PULL))).take(labels, axis=0)
        gathered += centred
    directions = _principal_directions(gathered)
    shares = np.square(centred @ directions).sum(axis=0) / (np.vdot(centred, centred) or 1)
    axes = [
        f"Axis {number} ({percent(share)} of variance): {_makeup(direction, names)}"
        for number, (direction, share) in enumerate(zip(directions.T, shares.tolist(), strict=True), 1)
    ]

    def place(values: Numbers) -> Floats:
        scaled = _as_clustered(values, model)
        scaled -= middle
        return scaled @ directions

    return _Plane(axes, place)


def _scaled(values: Numbers, model: Model) -> Floats:
    return (values - model.scaling.offset) / model.scaling.scale if model.scaling else values.astype(np.float64)


def _as_clustered(values: Numbers, model: Model) -> Floats:
    scaled = _scaled(values, model)
    if model.metric == "cosine":
        scaled /= np.linalg.norm(scaled, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    return scaled


def _principal_directions(centred: Floats) -> Floats:
    """The first two, by subspace iteration: no width × width matrix is made."""
    reach = max(centred.max(), -centred.min()) or 1  # dividing by it keeps the squares in range
    basis = np.random.default_rng(0).standard_normal((centred.shape[1], min(centred.shape[1], 10)))
    for _ in range(4):
        basis = np.linalg.qr(centred.T @ (centred @ basis / reach) / reach).Q
    reduced = centred @ basis / reach
    directions: Floats = basis @ np.linalg.eigh(reduced.T @ reduced).eigenvectors[:, :-3:-1]
    directions *= np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])
    return directions


def _makeup(direction: Floats, names: list[str]) -> str:
    sizes = np.abs(direction)
    leading = [place for place in np.argsort(-sizes)[:2] if sizes[place] >= sizes.max() / 3]
    return ", ".join(f"{'+' if direction[place] > 0 else '−'} {spoken(names[place], 22)}" for place in leading)


def _heights(positions: Floats, rng: np.random.Generator) -> Floats:
    """Piles one column's rows into the shape of their histogram."""
    bins = ((positions - positions.min()) / (np.ptp(positions) or 1) * (_BINS - 1)).round().astype(np.intp)
    counts = np.bincount(bins)
    heights: Floats = rng.random(len(bins)) * counts[bins] / counts.max()
    return heights
