"""This has moved to `gpu.probe`."""

from kmeansd_kernels.backends.gpu.probe import has_driver

__all__ = ["has_driver"]
