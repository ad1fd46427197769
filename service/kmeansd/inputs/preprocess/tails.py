"""The logs and caps of `scale=robust`: logs for a long smooth tail, and caps for isolated wild values.

A group of similar far rows is neither, and is left to become a cluster.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kmeansd.inputs.preprocess import thresholds
from kmeansd_kernels.arrays import Floats, Numbers

_QUANTILES = 4096  # These stand for a longer column, where its extremes do not matter.
_END_VALUES = 1000  # Wild values are sought among this many at each end.


@dataclass(frozen=True, slots=True)
class Tail:
    """A feature is capped to [low, high], in the data's units, and then becomes asinh(value / divisor)."""

    feature: int
    divisor: float | None = None  # None takes no log
    low: float | None = None
    high: float | None = None

    @property
    def is_capped(self) -> bool:
        return self.low is not None or self.high is not None

    def cap(self, values: Numbers) -> Numbers:
        return values.clip(-np.inf if self.low is None else self.low, np.inf if self.high is None else self.high)


def compress(rows: Floats, tails: Sequence[Tail], *, with_caps: bool = True) -> None:
    """Apply the caps and logs, in place."""
    for tail in tails:
        column = rows[:, tail.feature]
        if with_caps and tail.is_capped:  # An infinity is kept, for the engine to refuse.
            np.copyto(column, tail.cap(column), where=np.isfinite(column))
        if tail.divisor:
            column[:] = np.arcsinh(column / tail.divisor)


def expand(compressed: Floats, tails: Sequence[Tail]) -> Floats:
    """Undo the logs, in place, which brings rows or centres back to the data's units."""
    for tail in tails:
        if tail.divisor:
            compressed[:, tail.feature] = np.sinh(compressed[:, tail.feature]) * tail.divisor
    return compressed


def learn_tail(feature: int, ordered: Floats) -> Tail | None:
    """Decide on a feature's log and caps, from its values in ascending order."""
    low, high = _find_caps(ordered, lambda values: values)
    start = 0 if low is None else np.searchsorted(ordered, low)
    rest = ordered[start : None if high is None else np.searchsorted(ordered, high, "right")]
    skewness = _measure_skewness(rest)
    is_long = abs(skewness) > thresholds.LONG_TAIL_SKEWNESS
    # Values that seem wild beside a shorter tail are its end, if a log leaves none of them wild.
    may_be_long = len(rest) < len(ordered) and abs(skewness) > thresholds.LONG_TAIL_SKEWNESS / 2
    if (is_long or may_be_long) and (divisor := _choose_divisor(rest, skewness)):
        logged = Tail(feature, divisor, *_find_caps(ordered, lambda values: np.arcsinh(values / divisor)))
        if is_long or not logged.is_capped:
            return logged
    return None if low is None and high is None else Tail(feature, None, low, high)


def learn_caps(feature: int, ordered: Floats) -> Tail | None:
    """Do likewise for a feature that must take no log, such as a latitude."""
    tail = Tail(feature, None, *_find_caps(ordered, lambda values: values))
    return tail if tail.is_capped else None


def _choose_divisor(ordered: Floats, skewness: float) -> float | None:
    """Return where the log sets in, if the tail is smooth. Unlike ln, asinh takes zero and below."""
    if _count_distinct(ordered) <= thresholds.FEW_NUMBERS:
        return None
    if _has_far_cluster(ordered if skewness > 0 else -ordered[::-1]):
        return None
    nonzero = np.concatenate([ordered[: np.searchsorted(ordered, 0)], ordered[np.searchsorted(ordered, 0, "right") :]])
    divisor = float(np.median(np.abs(_thin(nonzero)))) / 2
    left = _measure_skewness(np.arcsinh(_thin(ordered) / divisor))
    return divisor if abs(left) <= thresholds.SKEWNESS_LEFT_BY_LOG * abs(skewness) else None


def _has_far_cluster(ordered: Floats) -> bool:
    """Look in the upper quarter for a gap wider than all that lies before it, with several close values beyond."""
    size, quarter = thresholds.MIN_FAR_CLUSTER, len(ordered) // 4
    upper = ordered[-quarter - 1 :]
    before, first, last = upper[:-size], upper[1 : 1 - size], upper[size:]
    gaps = first - before
    found = before[(gaps > before - ordered[quarter]) & (last - first < gaps / 2)]
    # The steps between the first few values of a count are no gaps.
    return bool(len(found)) and _count_distinct(ordered[ordered <= found[-1]]) > thresholds.FEW_NUMBERS


def _find_caps(ordered: Floats, transform: Callable[[Floats], Floats]) -> tuple[float | None, float | None]:
    """Return the lowest and highest values that are not wild once transformed, or None at an end with no wild one."""
    quantiles, size = transform(_thin(ordered)), min(len(ordered) // 2, _END_VALUES)
    median = quantiles[len(quantiles) // 2]
    ends = ordered[:size], ordered[::-1][:size]  # each from the outside in
    distances = [np.abs(transform(end) - median) for end in ends]
    below, above = reaches = [_find_reach(each) for each in distances]
    spread = quantiles.clip(median - below, median + above).std()
    if not below + above:  # Capping would leave a constant.
        return None, None
    caps = []
    for end, distance, reach in zip(ends, distances, reaches, strict=True):
        n_wild = np.count_nonzero(distance > max(thresholds.WILD_RATIO * reach, thresholds.WILD_DEVIATIONS * spread))
        caps.append(float(end[n_wild]) if n_wild and _is_varied(ordered, end[n_wild], end[0]) else None)
    return caps[0], caps[1]


def _is_varied(ordered: Floats, cap: float, extreme: float) -> bool:
    """Tell whether a wild value is also far in steps of the rest, which a rare 2 among 0s and 1s is not."""
    rest = ordered[ordered <= cap] if extreme > cap else ordered[ordered >= cap]
    return _count_distinct(rest) > thresholds.FEW_NUMBERS or bool(abs(extreme - cap) > 2 * (rest[-1] - rest[0]))


def _find_reach(distances: Floats) -> float:
    """Return the greatest of these descending distances from the median that has company."""
    n_others = thresholds.COMPANY - 1
    has_company = distances[n_others:] >= (1 - thresholds.COMPANY_WIDTH) * distances[:-n_others]
    return float(distances[has_company.argmax() if has_company.any() else 0])


def _thin(ordered: Floats) -> Floats:
    step = max(len(ordered) // _QUANTILES, 1)
    return ordered[step // 2 :: step]


def _count_distinct(ordered: Floats) -> int:
    return 1 + int(np.count_nonzero(ordered[1:] != ordered[:-1]))


def _measure_skewness(values: Floats) -> float:
    centred = values - values.mean()
    squares = centred * centred
    return float(np.einsum("i,i", squares, centred) / len(values) / squares.mean() ** 1.5)
