"""Decides how rows reach the cluster, and refuses what cannot. Dask is imported only once it is needed."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from kmeansd_kernels.backends.dask import WorkerInfo
from kmeansd_kernels.backends.dask.span import span_of
from kmeansd_kernels.backends.interface import Backend, Rows
from kmeansd_kernels.control import Control
from kmeansd_kernels.data.dense import DenseMatrix
from kmeansd_kernels.errors import DeviceUnavailableError
from kmeansd_kernels.metric import Metric

if TYPE_CHECKING:
    from kmeansd_kernels.backends.dask.cluster import Cluster

VARIABLE = "KMEANSD_DASK_SCHEDULER"
MAX_SENT_BYTES = 1 << 30  # the scheduler holds them all while the fit lasts


class NotWorthwhileError(Exception):
    """The job should finish sooner on this machine."""


class DaskBackend(Backend):
    """With `is_faster`, it takes only rows that workers can read from a file, and only if they pass that test."""

    device = "dask"

    def __init__(self, address: str | None, is_faster: Callable[[Collection[WorkerInfo]], bool] | None = None) -> None:
        self._address, self._is_faster = address, is_faster

    def load(self, points: DenseMatrix, metric: Metric, control: Control) -> Rows:
        span = span_of(points.values, control)
        may_send = not self._is_faster and points.values.nbytes <= MAX_SENT_BYTES
        if not span and self._is_faster:
            raise NotWorthwhileError
        if not span and not may_send:
            raise DeviceUnavailableError(
                f"Rows in memory are sent to Dask only up to {MAX_SENT_BYTES:,} bytes. "
                "Store them as an NPY dataset or file, in a folder that the workers share."
            )
        with ExitStack() as on_failure:
            cluster = on_failure.enter_context(closing(_connect(self._address)))
            if self._is_faster and not self._is_faster(cluster.workers.values()):
                raise NotWorthwhileError
            from kmeansd_kernels.backends.dask.cluster import DaskRows

            rows = DaskRows(cluster, points, span, may_send, metric, control)
            on_failure.pop_all()
            return rows


def report(address: str | None) -> tuple[Collection[WorkerInfo], str]:
    """Return the workers that a fit would get now, and a sentence about them."""
    try:
        with closing(_connect(address)) as cluster:
            return cluster.workers.values(), "The Dask cluster is ready."
    except DeviceUnavailableError as error:
        return (), str(error)


def _connect(address: str | None) -> Cluster:
    if not address:
        raise DeviceUnavailableError(f"No Dask cluster is named: {VARIABLE} is not set.")
    try:
        from kmeansd_kernels.backends.dask.cluster import Cluster
    except ModuleNotFoundError:
        raise DeviceUnavailableError(
            "Dask is not installed. Run `pip install '.[dask]'` in kmeansd's folder."
        ) from None
    cluster = Cluster(address)
    if not cluster.workers:
        cluster.close()
        raise DeviceUnavailableError("The Dask cluster has no workers.")
    return cluster
