"""What one model's outputs say about a target, before any fitted constant is applied."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shiftgauge.measures.estimator.probabilities import (
    Calibration,
    Zeros,
    likeliest_weights,
    reweighted,
    weights_for,
)
from shiftgauge.measures.helpers.calibration import below_threshold

CORRECTION_ROWS = 20  # a correction learnt from this many source rows counts by half


class Evidence(NamedTuple):
    """The statistics that the estimate and its interval are made from."""

    source_error: float
    new_balance: float  # the error if only the class balance changed
    balance_noise: float  # its standard error, from not knowing the new balance exactly
    same_balance: float  # the error if the class balance did not change
    thresholded: float  # the share of rows less confident than the source's errors would be
    drift: float  # how far the logits moved, beyond what a new balance and chance explain
    moved: float  # the share of predictions that would have to move to match the source's
    classes: int
    source_rows: float  # in effect, once the source is weighted to the target's balance
    target_rows: float


@dataclass(frozen=True)
class Reading:
    """A model's evidence about one target, and its view of each row."""

    evidence: Evidence
    predictions: np.ndarray
    calibrated: np.ndarray  # (N, K), at the source's balance
    new_weights: np.ndarray  # of the classes, for `new_balance`
    same_weights: np.ndarray  # and for `same_balance`


def chance_wrong(p: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return 1 - p[np.arange(len(p)), predictions]


def _mean_and_spread(logits: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    weights = weights / weights.sum()
    mean = weights @ logits
    return mean, np.sqrt(max(weights @ np.einsum("ij,ij->i", logits, logits) - mean @ mean, 0))


def _effective_rows(weights: np.ndarray) -> float:
    return weights.sum() ** 2 / (weights @ weights)


class Source:
    """One model on labelled source rows. The work done here serves every target."""

    def __init__(self, logits: np.ndarray, labels: np.ndarray, error: float | None = None) -> None:
        """`error` is that of the whole source, where these rows are a sample of it."""
        self.labels, self.predictions = labels, logits.argmax(1)
        self.wrong = self.predictions != labels
        self.error = float(self.wrong.mean()) if error is None else error
        self.counts = np.bincount(labels, minlength=logits.shape[1])
        self.zeros = Zeros.of(logits)
        self.logits = self._centred(logits)
        self.spread = _mean_and_spread(self.logits, np.ones(len(labels)))[1] or 1
        self.calibration = Calibration.fit(self.logits, labels)
        self.calibrated = self.calibration(self.logits)
        self.balance = self.calibrated.mean(0)
        self.doubt = chance_wrong(self.calibrated, self.predictions)

    def _centred(self, logits: np.ndarray) -> np.ndarray:
        # Stored by column, since NumPy is slow along short rows.
        logits = np.asfortranarray(self.zeros.replaced(logits), np.float64)
        logits -= logits.mean(1, keepdims=True)
        return logits

    def _drift(self, logits: np.ndarray, target: np.ndarray, source: np.ndarray) -> float:
        """Distance between the two sides' logits in mean and spread, given each row's weight."""
        mean, spread = _mean_and_spread(self.logits, source)
        target_mean, target_spread = _mean_and_spread(logits, target)
        distance = np.hypot(np.linalg.norm(target_mean - mean), target_spread - spread)
        chance = spread * np.sqrt(1 / _effective_rows(source) + 1 / target.sum())
        return max(distance - chance, 0) / self.spread

    def _balance_noise(self, target_rows: int) -> float:
        """Large where the classes' errors differ, and the outputs hardly tell the classes apart."""
        class_errors = np.bincount(self.labels, self.wrong)[self.labels] / self.counts[self.labels]
        explained = self.calibrated.var(0).sum() / (1 - self.balance @ self.balance)
        per_row = class_errors.var() * (1 / np.clip(explained, 1e-9, 1) - 1)
        return min(np.sqrt(per_row * (1 / len(self.labels) + 1 / target_rows)), 0.5)

    def read(self, logits: np.ndarray) -> Reading:
        predictions, logits = logits.argmax(1), self._centred(logits)
        p = self.calibration(logits)

        new_weights = likeliest_weights(p, self.balance)
        q = reweighted(p, new_weights)
        new_balance, shares = chance_wrong(q, predictions).mean(), q.mean(0)
        # The source says nothing about how a class that it lacks should look.
        known = self.counts > 0
        of_known_class = q @ known
        del q
        # The source at the target's balance shows how far off the same calculation is there.
        row_weights = shares[self.labels] / self.counts[self.labels]
        expected = chance_wrong(reweighted(self.calibrated, new_weights), self.predictions)
        off = row_weights @ (self.wrong - expected)
        rows = _effective_rows(row_weights)
        new_balance += off * rows / (rows + CORRECTION_ROWS)

        # A class that the source lacks keeps the share that it seems to have.
        rest = shares[known].sum() / self.balance[known].sum()
        same_weights = weights_for(p, np.where(known, self.balance * rest, shares))
        same_balance = chance_wrong(reweighted(p, same_weights), predictions).mean()
        same_balance += self.error - self.doubt.mean()

        predicted, before = (
            np.bincount(each, minlength=len(known)) / len(each)
            for each in (predictions, self.predictions)
        )
        doubt = chance_wrong(p, predictions)
        evidence = Evidence(
            source_error=self.error,
            new_balance=float(np.clip(new_balance, 0, 1)),
            balance_noise=float(self._balance_noise(len(p))),
            same_balance=float(np.clip(same_balance, 0, 1)),
            thresholded=below_threshold(-doubt, -self.doubt, int(self.wrong.sum())),
            drift=float(self._drift(logits, of_known_class, row_weights)),
            moved=float(np.abs(predicted - before).sum() / 2),
            classes=len(known),
            source_rows=float(rows),
            target_rows=len(predictions),
        )
        return Reading(evidence, predictions, p, new_weights, same_weights)
