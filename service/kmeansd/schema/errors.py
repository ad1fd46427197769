"""Every failure that is expected. Messages are written for the person who sent the data."""

import errno
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from typing import ClassVar

from kmeansd_kernels import errors as kernel_errors

_QUOTED_LENGTH = 40


class KmeansdError(Exception):
    """The base of the tree. `status` and `title` go into an RFC 9457 reply, with the message as its `detail`."""

    status: ClassVar[int] = 500
    title: ClassVar[str] = "Internal error"


class KmeansdWarning(UserWarning):
    """One of a result's `warnings`, raised by a call in Python."""


class BadInputError(KmeansdError, ValueError):
    status = 422
    title = "Bad input"


class BadOptionError(BadInputError):
    title = "Bad option"


class UnsupportedFormatError(BadInputError):
    status = 415
    title = "Unsupported format"


class TooLargeError(BadInputError):
    status = 413
    title = "Too large"


class DeviceUnavailableError(KmeansdError):
    status = 422
    title = "Device unavailable"


class CancelledError(KmeansdError):
    status = 409
    title = "Cancelled"


class UnauthorizedError(KmeansdError):
    status = 401
    title = "Key needed"


class ForbiddenError(KmeansdError):
    status = 403
    title = "Forbidden"


class NotFoundError(KmeansdError):
    status = 404
    title = "Not found"


class SlowUploadError(KmeansdError):
    status = 408
    title = "Upload stalled"


class ConflictError(KmeansdError):
    status = 409
    title = "Conflict"


class WorkerDiedError(KmeansdError):
    title = "Worker died"


class UnavailableError(KmeansdError):
    """The server or its database cannot be reached just now."""

    status = 503
    title = "Unavailable"


class OverloadedError(UnavailableError):
    title = "Overloaded"


class QueueFullError(OverloadedError):
    status = 429
    title = "Queue full"


class DiskFullError(KmeansdError):
    status = 507
    title = "Disk full"


def explain(error: BaseException) -> KmeansdError | None:
    """Return the failure as a user should hear of it, or None if it is a fault in kmeansd."""
    if isinstance(error, KmeansdError):
        return error
    code = error.errno if isinstance(error, OSError) else None
    if isinstance(error, MemoryError) or code == errno.ENOMEM:
        return OverloadedError("The server ran out of memory on this request.")
    if code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DiskFullError("The server's disk is full, so nothing new was stored. Delete datasets or jobs.")
    return None


class kernel_errors_translated:
    """It is a class because a request enters it often, and a generator's context costs five times as much."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, kernel_errors.ClusteringError):
            raise next(ours for theirs, ours in _TRANSLATIONS if isinstance(error, theirs))(str(error)) from None


_TRANSLATIONS = (
    (kernel_errors.FitCancelledError, CancelledError),
    (kernel_errors.DeviceFullError, OverloadedError),
    (kernel_errors.DeviceUnavailableError, DeviceUnavailableError),
    (kernel_errors.ClusteringError, BadInputError),
)


def warn_caller(messages: Iterable[str]) -> None:
    """A public function calls this, so that the warnings point at the line that called it."""
    for message in messages:
        warnings.warn(message, KmeansdWarning, stacklevel=3)


def quoted(text: str) -> str:
    """Quote a user's word for a message, short and on one line."""
    return repr(text if len(text) <= _QUOTED_LENGTH else text[:_QUOTED_LENGTH] + "...")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.5) -> str:
    """Return a sentence that names the known word nearest to a mistyped one, if any is near."""
    by_lower = {name.lower(): name for name in known}
    nearest = get_close_matches(word[:_QUOTED_LENGTH].lower(), by_lower, n=1, cutoff=cutoff)
    return f" Did you mean {quoted(by_lower[nearest[0]])}?" if nearest else ""
