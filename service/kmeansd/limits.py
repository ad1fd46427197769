"""The stated limits on one input."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Limits:
    body_bytes: int = 2**30  # the readers hold what is compressed to it; the server also holds what is sent
    nesting: int = 32  # levels of JSON
    pixels: int = 128_000_000
    columns: int = 100_000  # of a table or a JSON matrix
    categories: int = 1_000  # distinct values in a one-hot encoded column

    @classmethod
    def for_own_file(cls, size: int) -> "Limits":
        """A file on the caller's machine may be of any size, and is refused only if it unpacks like a bomb."""
        return cls(body_bytes=max(DEFAULT_LIMITS.body_bytes, 20 * size))


DEFAULT_LIMITS = Limits()
