"""The fitted constants. `shiftgauge rebuild results/published` fits them again from the cases."""

from typing import NamedTuple


class Constants(NamedTuple):
    hidden_errors: float  # how many errors drift can hide, for each one that still shows
    trust: tuple[float, ...]  # weights of `formula.trust_terms`
    below: tuple[float, ...]  # weights of `formula.interval_terms`, for each end of the interval
    above: tuple[float, ...]
    narrowing: float  # the share of that room which a fully trusted second opinion takes away


FITTED = Constants(
    hidden_errors=1.518,
    trust=(0.706, 1.315, 2.869),
    below=(0.154, 0.264, 0.126),
    above=(0.216, 0.0, 3.16),
    narrowing=0.3,
)
