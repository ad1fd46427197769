"""The engine's part for a tensor on a GPU: what is refused there, and the answers that need no fit."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import numpy as np

from kmeansd_kernels.algorithms.context import convert_distances
from kmeansd_kernels.arrays import Floats, Indices, Labels
from kmeansd_kernels.backends import dispatch
from kmeansd_kernels.backends.interface import Backend
from kmeansd_kernels.config import Config, Device
from kmeansd_kernels.control import Control
from kmeansd_kernels.data import device_passes
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.data.device import DeviceValues, describe_refusal
from kmeansd_kernels.errors import BadDataError
from kmeansd_kernels.metric import Metric, MetricName
from kmeansd_kernels.validate import validate_matrix


def refuse_unsupported(config: Config) -> None:
    if config.algorithm in ("online", "medians"):
        raise BadDataError(describe_refusal(f"algorithm={config.algorithm}"))
    if config.has_size_limits:
        raise BadDataError(describe_refusal("A fit with size_min, size_max or balanced"))


@contextmanager
def use_card(values: DeviceValues, metric: MetricName, device: Device = "auto") -> Iterator[Backend]:
    """Make the tensor's card the current one, and yield its back end."""
    if metric == "haversine":
        raise BadDataError(describe_refusal("metric=haversine"))
    if device not in ("auto", "gpu"):
        raise BadDataError(describe_refusal(f"device={device}"))
    with dispatch.use_tensors_card(values.card) as backend:
        yield backend


def find_nearest(
    backend: Backend, matrix: DenseMatrix, centers: Floats, metric: Metric, m: int, control: Control
) -> tuple[Labels, Floats]:
    if metric.norm == 1:  # A shortlist rests on dot products.
        return device_passes.find_nearest(matrix, centers, m, metric.code, control)
    with closing(backend.load(matrix, metric, control)) as rows:
        labels, sq_dists = rows.shortlist(centers, np.zeros(len(centers)), m)
    return labels, convert_distances(np.sqrt(sq_dists, out=sq_dists), metric)


def sum_by_label(
    values: DeviceValues, labels: Labels, k: int, weights: Floats, metric: MetricName, control: Control
) -> Floats:
    """Return each cluster's weighted sum of rows, which under cosine are brought to unit length."""
    with use_card(values, metric):
        matrix = validate_matrix(values, None, "none", metric == "cosine", control)[0].subset(slice(None), weights)
        return device_passes.sum_by_label(matrix, labels, np.zeros((k, matrix.n_features)), control)[0]


def count_outside(values: DeviceValues, low: Floats, high: Floats, control: Control) -> tuple[Indices, Indices]:
    """Return how many of each column's values lie outside its range, and the first such row of each."""
    with dispatch.use_tensors_card(values.card):
        return device_passes.count_outside(values, low, high, control)
