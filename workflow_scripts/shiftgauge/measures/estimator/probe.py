"""A linear probe on an encoder's features: a second model, made from the source sample alone."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

from shiftgauge.measures.estimator.evidence import Reading, Source

FOLDS = 5
FEWEST_ROWS = 20
PENALTY = 20  # on the squared weights, for features of mean square 1


class LinearProbe:
    """One classifier per fold. Each source row is scored by the one that never saw it."""

    def __init__(self, features: np.ndarray, labels: np.ndarray, classes: int) -> None:
        self.mean, self.classes = features.mean(0), classes
        self.scale = np.sqrt(np.mean((features - self.mean) ** 2)) or 1
        folds = np.argsort(np.argsort(labels, kind="stable")) % FOLDS  # each class in every fold
        x = (features - self.mean) / self.scale
        self.heads = [self._fit(x[folds != fold], labels[folds != fold]) for fold in range(FOLDS)]
        self.source = Source(self._logits(features, folds), labels)

    @staticmethod
    def can_fit(labels: np.ndarray) -> bool:
        """Every fold needs two classes."""
        return len(labels) >= FEWEST_ROWS and sum(np.bincount(labels) >= 2) >= 2

    @staticmethod
    def _fit(x: np.ndarray, labels: np.ndarray) -> LogisticRegression:
        with warnings.catch_warnings(action="ignore"):  # about many classes, or slow convergence
            return LogisticRegression(alpha=PENALTY, max_iter=200).fit(x, labels)

    def _logits(self, features: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """A class that a fold never saw gets each row's lowest logit, less 1."""
        x, logits = (features - self.mean) / self.scale, np.empty((len(folds), self.classes))
        for fold in np.unique(folds):
            head = self.heads[fold]
            z = head.decision_function(x[folds == fold])
            z = np.c_[-z / 2, z / 2] if z.ndim == 1 else z
            logits[folds == fold] = z.min(1, keepdims=True) - 1
            logits[np.ix_(folds == fold, head.classes_)] = z
        return logits

    def read(self, features: np.ndarray) -> Reading:
        """Target rows are shared out among the folds too, so that both sides are scored alike."""
        return self.source.read(self._logits(features, np.arange(len(features)) % FOLDS))
