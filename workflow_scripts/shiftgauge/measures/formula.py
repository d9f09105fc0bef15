"""The form of the default error estimate and of its interval. `analysis.estimator` fits it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

COVERAGE = 0.9
Z = 1.645  # the normal quantile for that coverage
FLOOR = 0.05  # the interval's scale when no shift is seen


def as_error(name: str, value: Any) -> Any:
    """A measure turned so that 0 means no errors."""
    return 1 - value if name == "nuclear_norm" else value


def scale(estimate: Any, source_error: Any) -> Any:
    """Estimates miss by more the further they are from the source error."""
    return FLOOR + np.abs(estimate - source_error)


@dataclass(frozen=True)
class Formula:
    weights: dict[str, float]  # by measure
    below: float = 0  # how far the truth can lie from the estimate, in units of `scale`
    above: float = 0

    def estimate(self, values: Mapping[str, Any]) -> Any:
        return np.clip(
            sum(w * as_error(name, values[name]) for name, w in self.weights.items()), 0, 1
        )

    def interval(self, estimate: Any, source_error: Any, size: Any) -> tuple[Any, Any]:
        """The fitted range and Wilson's range for a sample of `size`, added in quadrature."""
        centre = (estimate * size + Z**2 / 2) / (size + Z**2)
        half = Z * np.sqrt(estimate * (1 - estimate) * size + Z**2 / 4) / (size + Z**2)
        unit = scale(estimate, source_error)
        low = estimate - np.hypot(self.below * unit, estimate - centre + half)
        high = estimate + np.hypot(self.above * unit, centre + half - estimate)
        return np.clip(low, 0, 1), np.clip(high, 0, 1)


def apply(formula: Formula, prior_free: Formula, values: Mapping[str, Any], size: Any) -> tuple:
    """The estimate and its interval.

    A measure that assumes the source's class balance reads any other balance as error. So the
    interval reaches as low as that of a formula which assumes none.
    """
    estimate, error = formula.estimate(values), values["source_error"]
    low, high = formula.interval(estimate, error, size)
    lower, _ = prior_free.interval(prior_free.estimate(values), error, size)
    return estimate, np.minimum(low, lower), high
