"""Putting points on the device, and taking rows from those already there."""

from kmeansd_kernels.backends.array import DeviceArray, stored_type
from kmeansd_kernels.backends.copying import upload
from kmeansd_kernels.backends.gpu.card import Card
from kmeansd_kernels.backends.gpu.kernels.access import DevicePoints
from kmeansd_kernels.points import Points
from kmeansd_kernels.watch import Watch


def upload_points(card: Card, points: Points, watch: Watch) -> DevicePoints:
    xp = card.xp
    raw = upload(xp, points.values, watch, stored_type(points))
    offset, gain = xp.asarray(points.offset), xp.asarray(points.gain)
    placed = DevicePoints(raw, offset, gain, gain, gain, points.count, points.width, 0, 0)
    if points.row_gain is not None:
        placed = placed._replace(row_gain=upload(xp, points.row_gain, watch), has_row_gain=1)
    return placed if points.weights is None else weighted(placed, upload(xp, points.weights, watch))


def unscaled_points(card: Card, matrix: DeviceArray) -> DevicePoints:
    length, width = matrix.shape
    ones = card.xp.ones(width)
    return DevicePoints(matrix, card.xp.zeros(width), ones, ones, ones, length, width, 0, 0)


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
