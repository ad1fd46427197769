"""Prometheus metrics."""

from functools import cache

from prometheus_client import (
    CollectorRegistry,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from kmeansd.api.service import Service
from kmeansd.schema.records import STATUSES

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


class Metrics:
    def __init__(self, service: Service) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ("method", "route", "status")
        seconds = Histogram("kmeansd_request_seconds", "Time to answer.", labels, registry=registry, buckets=_SECONDS)
        self._seconds = cache(seconds.labels)
        self._jobs = Gauge("kmeansd_jobs", "Stored jobs.", ["status"], registry=registry)
        for name, description, read in (
            ("requests_in_progress", "Fits and uploads on threads.", lambda: service.performing),
            ("waiters", "Open long polls and event streams.", lambda: len(service.waiters)),
            ("memory_claimed_bytes", "Memory promised to requests in progress.", lambda: service.budget.claimed),
            ("memory_budget_bytes", "The most that may be promised.", lambda: service.budget.total),
        ):
            Gauge(f"kmeansd_{name}", description, registry=registry).set_function(read)

    def observe(self, method: str, route: str, status: int, seconds: float) -> None:
        self._seconds(method, route, status).observe(seconds)

    def render(self, job_counts: dict[str, int] | None) -> bytes:
        """The jobs are left out while the database cannot say."""
        self._jobs.clear()
        if job_counts is not None:
            for status in STATUSES:
                self._jobs.labels(status).set(job_counts.get(status, 0))
        return generate_latest(self._registry)
