"""Temperature scaling, and the two confidence estimators that several families build on."""

from functools import cache

import numpy as np

from shiftgauge.measures.case import Labelled, Sample, log_softmax

COLDEST, HOTTEST = 0.01, 100.0


def temperature(validation: Labelled) -> float:
    """The T in [0.01, 100] with the least cross-entropy. With no errors there is none: 1."""
    from scipy.optimize import brentq  # slow to import, and `estimate` does not need it

    if not validation.error:
        return 1.0
    z = validation.logits - validation.logits.max(1, keepdims=True)
    of_label = z[np.arange(len(z)), validation.labels]

    @cache
    def slope(log_t: float) -> float:
        """Of the cross-entropy, with respect to 1/T. It falls as T rises, and is 0 at the best."""
        weights = np.exp(z / np.exp(log_t))
        expected = np.einsum("nk,nk->n", weights, z) / weights.sum(1)
        return float(np.mean(expected - of_label))

    if slope(0.0) == 0:  # as when all logits are equal, and every T is as good
        return 1.0
    limit = HOTTEST if slope(0.0) > 0 else COLDEST
    if slope(np.log(limit)) * slope(0.0) >= 0:  # the loss falls all the way to the limit
        return limit
    return float(np.exp(brentq(slope, 0.0, np.log(limit), xtol=1e-9)))


def scaled(sample: Sample, validation: Labelled) -> np.ndarray:
    """The sample's probabilities at the temperature fitted on source validation."""
    return np.exp(log_softmax(sample.logits / validation.once(temperature)))


def _scaled_confidence(validation: Labelled) -> float:
    return validation.mean(scaled(validation, validation).max(1))


def difference_of_confidences(target: Sample, validation: Labelled) -> float:
    drop = validation.once(_scaled_confidence) - scaled(target, validation).max(1).mean()
    return float(validation.error + drop)


def _gaps(sample: Sample) -> np.ndarray:
    """Each other logit less the top one, descending."""
    ordered = -np.sort(-sample.logits, 1)
    return ordered[:, 1:] - ordered[:, :1]


def log_odds(sample: Sample) -> np.ndarray:
    """Orders examples as max p does, but does not saturate at 1."""
    return -np.logaddexp.reduce(_gaps(sample), 1)


def certainty(sample: Sample) -> np.ndarray:
    """-log(entropy). It orders examples as negative entropy does, but does not underflow."""
    gaps, against = _gaps(sample), -log_odds(sample)
    surprise = np.logaddexp(0, against)  # -log of the top probability
    top = np.where(against < -30, against, np.log(np.maximum(surprise, 1e-300)))
    others = np.logaddexp.reduce(gaps + np.log(surprise[:, None] - gaps), 1)
    return surprise - np.logaddexp(top, others)


def below_threshold(target: np.ndarray, source: np.ndarray, errors: int) -> float:
    """Share of `target` under the score that `errors` of `source` are under; ties count in part."""
    if errors == len(source):
        return 1.0
    threshold = np.partition(source, errors)[errors]
    of_ties = (errors - np.sum(source < threshold)) / np.sum(source == threshold)
    return float(np.mean(target < threshold) + of_ties * np.mean(target == threshold))


def thresholded(target: Sample, validation: Labelled, entropy: bool = False) -> float:
    """Average thresholded confidence: an estimate of the error on `target`."""
    score = certainty if entropy else log_odds
    errors = int(np.sum(validation.predictions != validation.labels))
    return below_threshold(score(target), validation.once(score), errors)
