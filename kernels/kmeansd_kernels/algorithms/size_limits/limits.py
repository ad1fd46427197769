"""The limits on each cluster's size, and the arithmetic that shows when none can meet them."""

import math
from typing import NamedTuple

import numpy as np

from kmeansd_kernels.arrays import Floats
from kmeansd_kernels.config import Config
from kmeansd_kernels.errors import BadDataError

WEIGHT_ROUNDING = 1e-12  # A sum of fractional weights may pass a limit by this share of it.
MAX_ROWS = 50_000_000  # Arcs are numbered in 32 bits.


class Limits(NamedTuple):
    low: float
    high: float

    def are_met(self, sizes: Floats) -> bool:
        return bool(self.low * (1 - WEIGHT_ROUNDING) <= sizes.min() <= sizes.max() <= self.high * (1 + WEIGHT_ROUNDING))


class Load(NamedTuple):
    """What is to be shared among the clusters."""

    n_rows: int
    weights: Floats | None  # in units; None if every row is one unit
    unit: float  # the weight that all rows have, or the greatest that divides every one; 1 for fractions
    is_whole: bool  # Every size is a whole number of units.
    noun: str  # what a size counts; empty for weight

    @property
    def total(self) -> float:
        return float(self.n_rows) if self.weights is None else float(self.weights.sum())

    @property
    def least_size(self) -> float:
        """That of the smallest cluster that is not empty."""
        return 1.0 if self.weights is None else float(self.weights[self.weights > 0].min())

    def describe(self, units: float) -> str:
        amount = format_amount(units * self.unit)
        return f"{amount} {self.noun}{'s' * (amount != '1')}" if self.noun else f"a weight of {amount}"


def format_amount(amount: float) -> str:
    return f"{amount:,.12g}"


def takes_least_k(config: Config) -> bool:
    is_chosen_otherwise = config.given_k or config.search_k or config.k_min or config.k_max
    return config.size_max is not None and not is_chosen_otherwise


def measure_load(n_rows: int, weights: Floats | None, config: Config) -> Load:
    if n_rows > MAX_ROWS:
        raise BadDataError(f"Size limits take at most {MAX_ROWS:,} rows, and the data has {n_rows:,}.")
    if weights is None:
        return Load(n_rows, None, 1, True, "row")
    noun = "pixel" if config.weights_are_counts else ""
    if weights.min() == weights.max():
        return Load(n_rows, None, float(weights[0]), True, noun)
    if config.balanced:
        cause = "an image, whose pixels of one colour stay together" if config.weights_are_counts else "weights"
        raise BadDataError(f"Option 'balanced' counts rows, so it cannot go with {cause}. Use size_min and size_max.")
    if weights.sum() < 2**53 and np.array_equal(weights, np.rint(weights)):
        unit = float(np.gcd.reduce(weights.astype(np.int64)))
        return Load(n_rows, weights / unit, unit, True, noun)
    return Load(n_rows, weights, 1, False, noun)


def _convert_limits(load: Load, config: Config) -> Limits:
    """Return `size_min` and `size_max` in the load's units."""
    low = (config.size_min or 0) / load.unit
    high = load.total if config.size_max is None else min(config.size_max / load.unit, load.total)
    if not load.is_whole:
        return Limits(low, high)
    return Limits(float(np.ceil(low * (1 - WEIGHT_ROUNDING))), float(np.floor(high * (1 + WEIGHT_ROUNDING))))


def find_k_range(load: Load, config: Config) -> range:
    """Return the values of k that arithmetic allows, among those that were asked for. Refuse if there is none."""
    limits, total = _convert_limits(load, config), load.total
    heaviest = 1 if load.weights is None else float(load.weights.max())
    if heaviest > limits.high * (1 + WEIGHT_ROUNDING):
        row = "One colour" if load.noun == "pixel" else f"Row {0 if load.weights is None else load.weights.argmax()}"
        size_max = format_amount(config.size_max or 0)
        raise BadDataError(f"size_max is {size_max}, but {row.lower()} alone has {load.describe(heaviest)}.")
    if limits.low > total * (1 + WEIGHT_ROUNDING):
        size_min = format_amount(config.size_min or 0)
        raise BadDataError(f"size_min is {size_min}, but the data has only {load.describe(total)} in all.")
    if limits.low > limits.high:
        raise BadDataError(f"Every size is a multiple of {load.unit:g}, and none lies from size_min to size_max.")
    least, reason_for_least = _find_least_k(load, limits.high)
    most, reason_for_most = _find_most_k(load, limits.low)
    if least > most:
        raise BadDataError(f"No k can meet the size limits. {reason_for_least} {reason_for_most}")
    name, k = ("k", config.given_k) if config.given_k else ("k_max", config.k_max)
    if k and k < least:
        raise BadDataError(f"{name} is {k:,}, which is too few for size_max. {reason_for_least}")
    name, k = ("k", config.given_k) if config.given_k else ("k_min", config.k_min)
    if k and k > most:
        raise BadDataError(f"{name} is {k:,}, which is too many for size_min. {reason_for_most}")
    return range(
        config.given_k or max(least, config.k_min or 1), (config.given_k or min(most, config.k_max or most)) + 1
    )


def _find_least_k(load: Load, high: float) -> tuple[int, str]:
    allowed = high * (1 + WEIGHT_ROUNDING)
    least = math.ceil(load.total / allowed)
    if load.weights is not None:
        for most_rows in range(1, 5):
            n_heavy = int(np.count_nonzero(load.weights * (most_rows + 1) > allowed))
            if (needed := -(-n_heavy // most_rows)) > least:
                return needed, (
                    f"{n_heavy:,} rows each weigh over 1/{most_rows + 1} of size_max, so a cluster holds at most "
                    f"{most_rows} of them: k must be at least {needed:,}."
                )
    return least, (
        f"The data has {load.describe(load.total)}, and a cluster holds at most {load.describe(high)}: "
        f"{_show_quotient(load, high)}, so k must be at least {least:,}."
    )


def _find_most_k(load: Load, low: float) -> tuple[int, str]:
    if not low:
        return load.n_rows, ""
    needed = low * (1 - WEIGHT_ROUNDING)
    most = math.floor(min(load.total / needed, 2 * MAX_ROWS))
    if load.weights is not None:  # What one row has above the limit is of no use to another cluster.
        usable = float(np.minimum(load.weights, low).sum())
        if (fewer := math.floor(usable / needed)) < most:
            return fewer, (
                f"Counting no row above size_min, the data has {load.describe(usable)}, "
                f"and a cluster needs {load.describe(low)}, so k can be at most {fewer:,}."
            )
    return most, (
        f"The data has {load.describe(load.total)}, and a cluster needs {load.describe(low)}: "
        f"{_show_quotient(load, low)}, so k can be at most {most:,}."
    )


def _show_quotient(load: Load, limit: float) -> str:
    return f"{format_amount(load.total * load.unit)} / {format_amount(limit * load.unit)} = {load.total / limit:,.7g}"


def find_limits(load: Load, config: Config, k: int) -> Limits:
    """Return the limits for a k that `find_k_range` allows, in the load's units."""
    if config.balanced:
        return Limits(float(load.n_rows // k), float(-(-load.n_rows // k)))
    return _convert_limits(load, config)


def explain_failure(load: Load, config: Config, k: int) -> str:
    """Say why limits on weight that arithmetic allows were not met."""
    assert load.weights is not None
    limits, heaviest = _convert_limits(load, config), float(load.weights.max())
    spare = min(k * limits.high - load.total, load.total - k * limits.low)
    return (
        f"No way was found to share {load.describe(load.total)} among {k:,} clusters within the size limits. "
        f"They leave {load.describe(max(spare, 0))} to spare in all, and a {'colour' if load.noun else 'row'} "
        f"cannot be divided: the largest has {load.describe(heaviest)}. Widen the limits, or change k."
    )
