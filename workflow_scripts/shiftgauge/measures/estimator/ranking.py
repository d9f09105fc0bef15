"""Making several models' estimates fit to choose by.

Differences in source error are measured, and mostly carry over to a target. Differences between
estimates are far noisier. So estimates that are close may not overturn the source's clear verdict.
"""

import numpy as np

from shiftgauge.measures.estimator.formula import SMALL_ERROR, Found

CLOSE = 0.2  # a model whose estimate is further than this from the best one keeps it
ESTIMATE_WEIGHT = 0.1  # in the order of the close models; the source error has the rest


def ranked(found: Found, source_errors: np.ndarray) -> Found:
    """Close estimates that are out of order become their mean (isotonic regression)."""
    from scipy.optimize import isotonic_regression

    estimate = found.estimate.copy()
    merit = (1 - ESTIMATE_WEIGHT) * np.log(source_errors + SMALL_ERROR)
    merit += ESTIMATE_WEIGHT * np.log(estimate + SMALL_ERROR)
    order = np.argsort(merit, kind="stable")
    order = order[estimate[order] <= estimate.min() + CLOSE]
    # A trace of the merit stays, so that models with the same mean are still in order.
    trace = 1e-6 * (merit[order] - merit[order[0]])
    estimate[order] = np.minimum(isotonic_regression(estimate[order]).x + trace, 1)
    low, high = np.minimum(found.low, estimate), np.maximum(found.high, estimate)
    return Found(estimate, low, high, found.trust)
