"""A simulated classifier whose probabilities are exact for the balance that it was trained on."""

import numpy as np


def draw(rng, rows, trained, margin=2.5, actual=None):
    """Probabilities and labels. `actual` is these rows' class balance, if it is another."""
    classes = len(trained)
    y = rng.choice(classes, rows, p=trained if actual is None else actual)
    p = trained * np.exp(margin * (rng.normal(size=(rows, classes)) + margin * np.eye(classes)[y]))
    return p / p.sum(1, keepdims=True), y


def error_of(scores, labels):
    return float(np.mean(np.asarray(scores).argmax(1) != np.asarray(labels)))
