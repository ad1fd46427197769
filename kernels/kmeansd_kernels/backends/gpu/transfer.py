"""Putting points on the device, and taking rows from those already there."""

from kmeansd_kernels.backends.copying import upload
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints
from kmeansd_kernels.backends.reference import DeviceArray, stored_type
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix


def upload_points(card: Card, points: DenseMatrix, control: Control) -> DevicePoints:
    xp = card.xp
    raw = upload(xp, points.values, control, stored_type(points))
    offset, gain = xp.asarray(points.offset), xp.asarray(points.gain)
    placed = DevicePoints(raw, offset, gain, gain, gain, points.n_rows, points.n_features, 0, 0)
    if points.row_gain is not None:
        placed = placed._replace(row_gain=upload(xp, points.row_gain, control), has_row_gain=1)
    return placed if points.weights is None else weighted(placed, upload(xp, points.weights, control))


def unscaled_points(card: Card, matrix: DeviceArray) -> DevicePoints:
    length, n_features = matrix.shape
    ones = card.xp.ones(n_features)
    return DevicePoints(matrix, card.xp.zeros(n_features), ones, ones, ones, length, n_features, 0, 0)


def weighted(points: DevicePoints, weights: DeviceArray | None) -> DevicePoints:
    if weights is None:
        return points._replace(has_weights=0)
    return points._replace(weights=weights, has_weights=1)


def take_points(points: DevicePoints, indices: DeviceArray) -> DevicePoints:
    return points._replace(
        raw=points.raw.take(indices, axis=0),
        row_gain=points.row_gain.take(indices) if points.has_row_gain else points.row_gain,
        weights=points.weights.take(indices) if points.has_weights else points.weights,
        length=len(indices),
    )
