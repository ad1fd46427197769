"""A kmeansd server from Python. Importing this loads neither Numba nor the server."""

from kmeansd.client.client import Client, Rendered

__all__ = ["Client", "Rendered"]
