"""From a model's logits to class probabilities that suit a given class balance."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shiftgauge.measures.case import LOG_ZERO

ROUNDS, SETTLED = 100, 1e-5  # a search for a balance ends once its weights change by this share
LARGEST_ZERO = 0.005  # an exact zero never stands for a larger probability than this


def softmax(logits: np.ndarray) -> np.ndarray:
    p = logits - logits.max(1, keepdims=True)
    np.exp(p.clip(-30, None, out=p), out=p)  # no class is ever ruled out
    p /= p.sum(1, keepdims=True)
    return p


def _near(logits: np.ndarray, value: float) -> np.ndarray:
    return (logits >= value - 0.01) & (logits <= value + 0.01)


@dataclass(frozen=True)
class Zeros:
    """Forests and rounding give probabilities of exactly 0, which only mean "too small to show".

    As logits they are one value, shared by many entries and far below all others.
    """

    value: float
    replacement: float  # half the smallest probability that does show

    @staticmethod
    def of(source: np.ndarray) -> "Zeros":
        value = source.min() if _near(source, source.min()).sum() > 1 else LOG_ZERO
        shown = source.min(where=~_near(source, value), initial=np.inf)
        return Zeros(value, max(value, min(shown - np.log(2), source.max() + np.log(LARGEST_ZERO))))

    def replaced(self, logits: np.ndarray) -> np.ndarray:
        return np.where(_near(logits, self.value), self.replacement, logits)


@dataclass(frozen=True)
class Calibration:
    """A scale and a bias per class that make the probabilities match the source's labels."""

    scale: float
    bias: np.ndarray

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return softmax(self.scale * logits + self.bias)

    @staticmethod
    def fit(logits: np.ndarray, labels: np.ndarray) -> "Calibration":
        """Least cross-entropy, with a standard normal prior on the biases. `logits` are centred.

        One row's worth of label is spread over all classes, so that a source with no errors
        still has a finite scale.
        """
        from scipy.optimize import minimize

        count, classes = logits.shape
        counts = np.bincount(labels, minlength=classes) * (1 - 1 / count) + 1 / classes
        true_logits = logits[np.arange(count), labels].sum() * (1 - 1 / count)
        # In these units the loss curves about equally in every direction.
        unit, bias_units = 1 / (logits.std() or 1), np.sqrt(count / (counts + 1))

        def unpack(x: np.ndarray) -> Calibration:
            return Calibration(unit * np.exp(x[0]), bias_units * x[1:])

        def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
            tried = unpack(x)
            p = tried.scale * logits
            p += tried.bias
            top = p.max(1, keepdims=True)
            p -= top
            totals = np.exp(p.clip(-60, None, out=p), out=p).sum(1, keepdims=True)
            p /= totals
            value = (top + np.log(totals)).sum() - tried.scale * true_logits - tried.bias @ counts
            by_scale = tried.scale * (np.einsum("ij,ij->", p, logits) - true_logits)
            by_bias = bias_units * (p.sum(0) - counts + tried.bias)
            return (value + tried.bias @ tried.bias / 2) / count, np.r_[by_scale, by_bias] / count

        bounds = [(-6, 6), *[(None, None)] * classes]
        options = {"maxiter": 40, "ftol": 1e-12, "gtol": 1e-6}
        return unpack(
            minimize(loss, np.zeros(classes + 1), jac=True, bounds=bounds, options=options).x
        )


def reweighted(p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Bayes' rule for a balance in which each class is `weights` times as common."""
    q = p * weights
    q /= q.sum(1, keepdims=True)
    return q


def _counts(p: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The column sums of `reweighted(p, weights)`, without making it."""
    return weights * (p.T @ (1 / (p @ weights)))


def _settled(step: Callable[[np.ndarray], np.ndarray], classes: int) -> np.ndarray:
    weights = np.ones(classes)
    for _ in range(ROUNDS):
        before, weights = weights, step(weights)
        if np.abs(weights / before - 1).max() < SETTLED:
            break
    return weights


def likeliest_weights(p: np.ndarray, balance: np.ndarray) -> np.ndarray:
    """The change from the source's `balance` that explains `p` best (EM; Saerens et al. 2002)."""
    prior = len(balance)  # a row per class, at the source's balance
    return _settled(lambda w: (_counts(p, w) / balance + prior) / (len(p) + prior), len(balance))


def weights_for(p: np.ndarray, balance: np.ndarray) -> np.ndarray:
    """The weights under which `p` averages to `balance` (Sinkhorn's iteration)."""

    def step(weights: np.ndarray) -> np.ndarray:
        weights = weights * balance / _counts(p, weights)
        return weights / weights.max()

    return _settled(step, len(balance))
