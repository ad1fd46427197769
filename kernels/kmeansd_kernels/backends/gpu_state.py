"""This has moved to `gpu.state`."""

from kmeansd_kernels.backends.gpu import state

finding, known = state.get_status, state.get_cached_status
