"""The stated limits on one input."""

from collections.abc import Callable
from dataclasses import dataclass, replace


class MemoryClaim:
    """The memory that reading one input takes. Readers declare it before they take it, and `reserve` may refuse."""

    def __init__(self, reserve: Callable[[int], None] | None = None) -> None:
        self._reserve = reserve
        self._kept = self._scratch = 0

    def add(self, kept: int = 0, scratch: int = 0) -> None:
        """What is kept adds up. Scratch is freed before the next is taken, so only the largest counts."""
        if self._reserve:
            self._kept, self._scratch = self._kept + kept, max(self._scratch, scratch)
            self._reserve(self._kept + self._scratch)

    def expect(self, more: int) -> None:
        """Reserve what will be added bit by bit, so that a refusal comes before any of it is taken."""
        if self._reserve:
            self._reserve(self._kept + self._scratch + more)


@dataclass(frozen=True, slots=True)
class Limits:
    body_bytes: int = 2**30  # the readers hold what is compressed to it; the server also holds what is sent
    nesting: int = 32  # levels of JSON
    pixels: int = 128_000_000
    columns: int = 100_000  # of a table or a JSON matrix
    empty_rows: int = 2**22  # of a sparse file, beyond one row for each of its values
    categories: int = 1_000  # distinct values in a one-hot encoded column
    memory: MemoryClaim = MemoryClaim()  # noqa: RUF009 (with nobody to refuse, it holds no state)

    def claiming(self, reserve: Callable[[int], None]) -> "Limits":
        """Return the limits for one reading, which tells `reserve` its total so far, beyond the body."""
        return replace(self, memory=MemoryClaim(reserve))

    @classmethod
    def for_own_file(cls, size: int) -> "Limits":
        """A file on the caller's machine may be of any size, and is refused only if it unpacks like a bomb."""
        return cls(body_bytes=max(DEFAULT_LIMITS.body_bytes, 20 * size))


DEFAULT_LIMITS = Limits()
