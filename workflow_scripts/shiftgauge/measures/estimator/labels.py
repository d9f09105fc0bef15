"""Choosing a few target rows to label, and the estimate once they are."""

from bisect import bisect_left
from functools import lru_cache

import numpy as np

from shiftgauge.measures.estimator.formula import COVERAGE, Z

GOLDEN = (5**0.5 - 1) / 2
TAIL = (1 - COVERAGE) / 2


def spread_evenly(chance_wrong: np.ndarray, seed: int) -> np.ndarray:
    """All rows, in an order whose first few always spread evenly from sure to unsure.

    Every row is equally likely to come at each place. So the plain share of errors among any first
    few is unbiased, and they can be treated as a random sample, which only varies more.
    """
    count, rng = len(chance_wrong), np.random.default_rng(seed)
    shuffled = rng.permutation(count)  # so that ties do not follow the order of the file
    by_chance = shuffled[np.argsort(chance_wrong[shuffled], kind="stable")]
    places = np.argsort(np.argsort(np.arange(count) * GOLDEN % 1))
    return by_chance[(places + rng.integers(count)) % count]


@lru_cache(4096)
def exact_interval(errors: int, labelled: int, rows: int) -> tuple[float, float]:
    """The error rates of `rows` rows that a random `labelled` of them do not rule out."""
    from scipy.stats import hypergeom

    totals = range(errors, errors + rows - labelled + 1)
    low = bisect_left(
        totals, True, key=lambda n: hypergeom.sf(errors - 1, rows, n, labelled) > TAIL
    )
    high = bisect_left(totals, True, key=lambda n: hypergeom.cdf(errors, rows, n, labelled) <= TAIL)
    return totals[low] / rows, totals[high - 1] / rows


def with_labels(
    before: tuple[float, float, float], errors: int, labelled: int, rows: int
) -> tuple[float, float, float]:
    """The estimate and interval `before`, once `errors` were found among `labelled` rows.

    The interval comes from the labels alone. Within it, the estimate is the mean of the labels'
    share and the earlier estimate, each weighted by its precision.
    """
    estimate, low, high = before
    share, smoothed = errors / labelled, (errors + 1) / (labelled + 2)
    variance = smoothed * (1 - smoothed) / labelled * (1 - labelled / rows)
    earlier_variance = ((high - low) / (2 * Z)) ** 2
    low, high = exact_interval(errors, labelled, rows)
    weight = variance / (variance + earlier_variance)
    return float(np.clip(share + weight * (estimate - share), low, high)), low, high


def look_random(chance_wrong: np.ndarray, labelled: np.ndarray) -> bool:
    """Whether the `labelled` rows are about as sure as the rest. Chance hardly ever fails this."""
    from scipy.stats import mannwhitneyu

    if labelled.all() or not labelled.any():
        return True
    return not mannwhitneyu(chance_wrong[labelled], chance_wrong[~labelled]).pvalue < 1e-6
