"""Fast, exact k-means. Names load on first use, so that a client never pays for Numba or the server."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from kmeansd.schema.errors import (
    BadInputError,
    BadOptionError,
    CancelledError,
    ConflictError,
    DeviceUnavailableError,
    DiskFullError,
    ForbiddenError,
    KmeansdError,
    KmeansdWarning,
    NotFoundError,
    OverloadedError,
    QueueFullError,
    SlowUploadError,
    TooLargeError,
    UnauthorizedError,
    UnavailableError,
    UnsupportedFormatError,
    WorkerDiedError,
)

if TYPE_CHECKING:
    from kmeansd.client import Client
    from kmeansd.estimator import KMeans as KMeans  # It is not in `__all__`, since it needs an extra.
    from kmeansd.local import fit, predict
    from kmeansd.schema.result import Prediction, Result

__version__ = "0.2.0"
__all__ = [
    "BadInputError",
    "BadOptionError",
    "CancelledError",
    "Client",
    "ConflictError",
    "DeviceUnavailableError",
    "DiskFullError",
    "ForbiddenError",
    "KmeansdError",
    "KmeansdWarning",
    "NotFoundError",
    "OverloadedError",
    "Prediction",
    "QueueFullError",
    "Result",
    "SlowUploadError",
    "TooLargeError",
    "UnauthorizedError",
    "UnavailableError",
    "UnsupportedFormatError",
    "WorkerDiedError",
    "fit",
    "predict",
]

_HOMES = {
    "Client": "client",
    "fit": "local",
    "KMeans": "estimator",
    "predict": "local",
    "Prediction": "schema.result",
    "Result": "schema.result",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    """Notebooks complete these names. `help` loads each of them, so `KMeans` is listed only where it can be."""
    return [*__all__, "__version__", *(["KMeans"] if find_spec("sklearn") else [])]
