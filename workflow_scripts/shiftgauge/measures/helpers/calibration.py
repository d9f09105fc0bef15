"""Temperature scaling, and the two confidence estimators that several families build on."""

import numpy as np

from shiftgauge.measures.case import Labelled, Sample, log_softmax


def temperature(validation: Labelled) -> float:
    """The T in [0.01, 100] with the least cross-entropy. With no errors there is none: 1."""
    if not validation.error:
        return 1.0
    z = validation.logits - np.take_along_axis(validation.logits, validation.labels[:, None], 1)
    low, high, beta = 0.01, 100.0, 1.0
    for _ in range(100):  # Newton's method on the convex loss in 1/T, kept inside a bracket
        p = np.exp(log_softmax(beta * z))
        mean = (p * z).sum(1)
        slope, curvature = mean.mean(), ((p * z * z).sum(1) - mean**2).mean()
        low, high = (beta, high) if slope < 0 else (low, beta)
        step = slope / curvature if curvature > 0 else np.inf
        if not slope or abs(step) < 1e-9 * beta or high - low < 1e-9 * beta:
            break
        beta = beta - step if low < beta - step < high else np.sqrt(low * high)
    return float(1 / beta)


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
