"""Decides how rows reach the cluster, and refuses what cannot. Dask is imported only once it is needed."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from kmeansd_kernels.backends.dask import Member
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
    """With `pays`, it takes only rows that the workers can read for themselves, on a cluster that passes that test."""

    device = "dask"

    def __init__(self, address: str | None, pays: Callable[[Collection[Member]], bool] | None = None) -> None:
        self._address, self._pays = address, pays

    def load(self, points: DenseMatrix, metric: Metric, control: Control) -> Rows:
        span, may_send = span_of(points.values), not self._pays and points.values.nbytes <= MAX_SENT_BYTES
        if not span and self._pays:
            raise NotWorthwhileError
        if not span and not may_send:
            raise DeviceUnavailableError(
                f"Rows in memory are sent to Dask only up to {MAX_SENT_BYTES:,} bytes. "
                "Store them as an NPY dataset or file, in a folder that the workers share."
            )
        with ExitStack() as on_failure:
            cluster = on_failure.enter_context(closing(_connect(self._address)))
            if self._pays and not self._pays(cluster.members.values()):
                raise NotWorthwhileError
            from kmeansd_kernels.backends.dask.rows import DaskRows

            rows = DaskRows(cluster, points, span, may_send, metric, control)
            on_failure.pop_all()
            return rows


def scheduler_address() -> str | None:
    return os.environ.get(VARIABLE, "").strip() or None


def report(address: str | None) -> tuple[Collection[Member], str]:
    """The workers that a fit would get now, and a sentence about them."""
    try:
        with closing(_connect(address)) as cluster:
            return cluster.members.values(), "The Dask cluster is ready."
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
    if not cluster.members:
        cluster.close()
        raise DeviceUnavailableError("The Dask cluster has no workers.")
    return cluster
