"""Each target row's class probabilities, made to agree with the estimate, and what follows."""

from typing import NamedTuple

import numpy as np

from shiftgauge.measures.estimator.evidence import chance_wrong


class Counts(NamedTuple):
    """Shares of the target, by class."""

    predicted: np.ndarray
    actual: np.ndarray
    right: np.ndarray  # both


def scaled_to(chances: np.ndarray, mean: float, weights: np.ndarray | None = None) -> np.ndarray:
    """`chances` with all their odds multiplied by the one factor that gives them this `mean`."""
    from scipy.optimize import brentq

    chances, wanted = chances.clip(1e-12, 1 - 1e-12), np.clip(mean, 1e-9, 1 - 1e-9)
    odds = chances / (1 - chances)

    def scaled(log_factor: float) -> np.ndarray:
        return 1 - 1 / (1 + odds * np.exp(log_factor))

    return scaled(brentq(lambda x: np.average(scaled(x), weights=weights) - wanted, -60, 60))


def chances_for(p: np.ndarray, predictions: np.ndarray, error: float) -> np.ndarray:
    """Each prediction's chance of being wrong, if `error` of them are."""
    return scaled_to(chance_wrong(p, predictions), error)


def expected_counts(p: np.ndarray, predictions: np.ndarray, wrong: np.ndarray) -> Counts:
    """A row's chance of being `wrong` goes to the other classes in proportion to `p`."""
    count, classes = p.shape
    others = p.copy(order="K")
    others[np.arange(count), predictions] = 0
    right = np.bincount(predictions, 1 - wrong, classes)
    actual = right + others.T @ (wrong / others.sum(1))
    return Counts(
        np.bincount(predictions, minlength=classes) / count, actual / count, right / count
    )


def scores_by_class(counts: Counts) -> dict[str, np.ndarray]:
    """Precision is NaN for a class that is never predicted."""
    predicted, actual, right = counts
    with np.errstate(invalid="ignore"):
        return {
            "share": actual,
            "precision": right / predicted,
            "recall": right / actual,
            "f1": 2 * right / (predicted + actual),
        }


def macro_f1(counts: Counts, rows: int) -> float:
    """The mean F1 of the classes that occur. One that is never predicted counts as far as it is
    expected to have a row."""
    occurs = np.where(counts.predicted > 0, 1, -np.expm1(-counts.actual * rows))
    return float(np.average(np.nan_to_num(scores_by_class(counts)["f1"]), weights=occurs))


def rescaled(counts: Counts, error: float) -> Counts:
    """The counts at another overall error. Each class's odds of error move by one factor."""
    predicted, actual, right = counts
    wrong = (predicted - right) / np.where(predicted > 0, predicted, 1)
    now_right = predicted * (1 - scaled_to(wrong, error, predicted))
    missed = (actual - right).clip(1e-300)
    return Counts(predicted, now_right + missed * error / missed.sum(), now_right)
