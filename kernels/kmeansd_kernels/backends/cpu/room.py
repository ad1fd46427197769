"""How much memory a fit may spend on going faster. It never changes an answer."""

import sys

_SHARE = 8  # of a fit's memory, for each thing that is kept only for speed
_fit_bytes = sys.maxsize


def set_memory(fit_bytes: int) -> None:
    global _fit_bytes
    _fit_bytes = fit_bytes


def affordable(wanted: int) -> int:
    return min(wanted, _fit_bytes // _SHARE)
