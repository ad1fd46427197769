"""What a fit can raise. Messages are written for the person who sent the data."""


class ClusteringError(Exception):
    """The base of every failure that is expected."""


class BadDataError(ClusteringError, ValueError):
    """The numbers cannot be clustered as asked."""


class DeviceUnavailableError(ClusteringError):
    """The device that was asked for is not there."""


class DeviceFullError(DeviceUnavailableError):
    """The device has too little free memory just now, so the same job may succeed later."""


class FitCancelledError(ClusteringError):
    """`Control.cancel` was called."""
