"""From evidence to an estimate and its interval.

Each field of the evidence is an array whose last axis runs over models. `analysis.estimator_fit`
fits the constants by calling these same functions on many pools of models at once.
"""

from typing import NamedTuple

import numpy as np

from shiftgauge.measures.estimator.constants import Constants
from shiftgauge.measures.estimator.evidence import Evidence

COVERAGE = 0.9
Z = 1.645  # the normal quantile for that coverage
FULL_DRIFT = 0.05  # from this drift on, a new class balance no longer explains the target
MOST_EXCESS = 0.05  # see `from_confidence`
SMALL_ERROR = 0.02  # added to errors before they are compared by ratio


class Disagreement(NamedTuple):
    """The share of rows on which model i (the last axis but one) differs from model j."""

    source: np.ndarray
    target: np.ndarray
    heard: np.ndarray  # whether j gives i a second opinion


def drifted(e: Evidence) -> np.ndarray:
    """From 0, where a new class balance explains the target's logits, to 1."""
    return np.asarray(np.minimum(e.drift / FULL_DRIFT, 1))


def from_new_balance(e: Evidence) -> np.ndarray:
    """The error at the new class balance. A change that noise could explain is left out."""
    change = e.new_balance - e.source_error
    real = 1 - 2 * e.balance_noise**2 / np.maximum(change**2, 1e-12)
    return np.asarray(e.source_error + change * np.maximum(real, 0))


def from_confidence(e: Evidence) -> np.ndarray:
    """Where all confidences are alike, a small drift takes every row past the threshold.

    So the share that passed it may not far exceed what the probabilities themselves expect.
    """
    return np.asarray(np.minimum(e.thresholded, e.same_balance + MOST_EXCESS))


def from_moved_predictions(e: Evidence, c: Constants) -> np.ndarray:
    """The errors that a changed balance of predictions adds, as far as the drift supports them.

    With two classes, a collapse onto one is as likely to be right as wrong, hence the last factor.
    """
    supported = e.drift * (c.hidden_errors * from_new_balance(e) + e.moved * (1 - 2 / e.classes))
    return np.clip(e.same_balance - e.thresholded, 0, supported)


def from_outputs(e: Evidence, c: Constants) -> np.ndarray:
    """The estimate from each model's own outputs alone."""
    under_drift = np.maximum(from_confidence(e) + from_moved_predictions(e, c), e.source_error)
    return (1 - drifted(e)) * from_new_balance(e) + drifted(e) * under_drift


def merit(e: Evidence, alone: np.ndarray) -> np.ndarray:
    """A model's weight as a second opinion. Twice the errors give a sixteenth of the weight."""
    return (alone + e.source_error + SMALL_ERROR) ** -4


class Opinion(NamedTuple):
    """Weighted means over the other models that each model hears."""

    source_error: np.ndarray
    estimate: np.ndarray
    source_disagreement: np.ndarray
    target_disagreement: np.ndarray

    @staticmethod
    def of(e: Evidence, alone: np.ndarray, d: Disagreement) -> "Opinion":
        weights = d.heard * merit(e, alone)[..., None, :]
        weights /= weights.sum(-1, keepdims=True).clip(1e-30)
        each = np.asarray(e.source_error)[..., None, :], alone[..., None, :], d.source, d.target
        return Opinion(*((weights * values).sum(-1) for values in each))


def trust_terms(e: Evidence, others: Opinion) -> np.ndarray:
    """Signs that the others are right where they disagree with a model."""

    def log_ratio(a: np.ndarray | float, b: np.ndarray) -> np.ndarray:
        return np.log((a + SMALL_ERROR) / (b + SMALL_ERROR))

    terms = (
        np.ones_like(others.estimate),
        log_ratio(e.source_error, others.source_error),  # they were better on the source
        log_ratio(others.target_disagreement, others.estimate),  # their errors cannot explain it
    )
    return np.stack(terms, -1)


def with_opinion(
    e: Evidence, alone: np.ndarray, others: Opinion, c: Constants
) -> tuple[np.ndarray, np.ndarray]:
    """The estimate moved toward source error plus the rise in disagreement, and the trust."""
    trust = (1 + np.tanh(trust_terms(e, others) @ c.trust / 2)) / 2  # the logistic function
    # If they seem clearly worse on the target, the disagreement is their own doing.
    trust *= np.interp((alone + SMALL_ERROR) / (others.estimate + SMALL_ERROR), (0.6, 0.8), (0, 1))
    second = e.source_error + others.target_disagreement - others.source_disagreement
    return alone + trust * (second - alone), trust


def sampling_interval(e: Evidence, estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's interval for the rows of both sides, widened by the noise in the class balance."""
    rows = 1 / (1 / e.source_rows + 1 / e.target_rows)
    centre = (estimate * rows + Z**2 / 2) / (rows + Z**2)
    half = Z * np.sqrt(estimate * (1 - estimate) * rows + Z**2 / 4) / (rows + Z**2)
    half = np.hypot(half, Z * e.balance_noise)
    return centre - half, centre + half


def interval_terms(e: Evidence, estimate: np.ndarray) -> np.ndarray:
    """Signs of shift, each of which widens the interval."""
    terms = (
        np.sqrt(np.minimum(e.drift, 1)),
        abs(estimate - e.source_error),
        e.moved * e.source_error,
    )
    return np.stack(terms, -1)


class Found(NamedTuple):
    estimate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    trust: np.ndarray  # in the second opinion


def found(e: Evidence, c: Constants, disagreement: Disagreement | None = None) -> Found:
    estimate = alone = from_outputs(e, c)
    trust = np.zeros_like(alone)
    if disagreement:
        estimate, trust = with_opinion(e, alone, Opinion.of(e, alone, disagreement), c)
        # Models can agree on outputs that are unlike any in the source, and all be wrong.
        least = np.minimum(alone, drifted(e) * e.source_error)
        estimate = estimate.clip(least, 1)
    low, high = sampling_interval(e, estimate)
    room = interval_terms(e, estimate) * (1 - c.narrowing * trust**2)[..., None]
    # Past a drift of 1 there were too few cases to fit, so the top end soon reaches 1.
    unknown = np.maximum(e.drift - 1, 0) * (1 - trust)
    low, high = low - room @ c.below, high + room @ c.above + unknown
    return Found(estimate, low.clip(0, estimate), high.clip(estimate, 1), trust)
