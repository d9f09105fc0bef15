"""The whole estimate, for one or more models on the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from shiftgauge.measures.estimator import formula
from shiftgauge.measures.estimator.constants import FITTED, Constants
from shiftgauge.measures.estimator.evidence import Evidence, Reading, Source, chance_wrong
from shiftgauge.measures.estimator.probabilities import reweighted
from shiftgauge.measures.estimator.ranking import ranked
from shiftgauge.measures.estimator.rows import Counts, chances_for, expected_counts

# A larger side is read through a random sample, which adds far less noise than the estimate has.
MOST_ROWS, MOST_SCORES = 50_000, 10_000_000
MILD_DRIFT = 0.25  # under it, models that agreed on the source still agree somewhat
MOST_HEARD = 16  # of many models, only the best give second opinions


def rows_to_read(count: int, classes: int, most: int = MOST_ROWS) -> np.ndarray:
    """Row numbers in ascending order."""
    most = min(most, MOST_SCORES // classes)
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def _agreement_beyond_chance(first: np.ndarray, second: np.ndarray) -> float:
    """Cohen's κ. It is NaN where nearly all predictions are one class, and so say nothing."""
    classes = max(first.max(), second.max()) + 1
    chance = np.dot(*(np.bincount(each, minlength=classes) / len(each) for each in (first, second)))
    return (np.mean(first == second) - chance) / (1 - chance) if chance < 0.8 else np.nan


@dataclass(frozen=True)
class Probe:
    """A model that only gives a second opinion, and has seen only some of the rows."""

    source: Source
    reading: Reading
    source_rows: np.ndarray  # places among the other models' rows
    target_rows: np.ndarray


class Pool:
    """Models whose `sources` and `readings` are of the same rows. One model alone will do."""

    def __init__(
        self,
        sources: Sequence[Source],
        readings: Sequence[Reading],
        probe: Probe | None = None,
        constants: Constants = FITTED,
    ) -> None:
        self.probe, self.constants = probe, constants
        self.sources = [*sources, probe.source] if probe else list(sources)
        self.readings = [*readings, probe.reading] if probe else list(readings)
        self.evidence = Evidence(*np.array([each.evidence for each in self.readings]).T)
        self.merit = formula.merit(self.evidence, formula.from_outputs(self.evidence, constants))
        self.heard = np.argsort(-self.merit, kind="stable")[:MOST_HEARD]
        several = len(self.readings) > 1
        found = formula.found(self.evidence, constants, self.disagreement if several else None)
        given = slice(len(readings))  # the probe is no model to choose
        source_errors = np.array([each.error for each in sources])
        self.found = ranked(formula.Found(*(each[given] for each in found)), source_errors)

    def _shared(self, values: np.ndarray, model: int, side: str = "target") -> np.ndarray:
        """A model's `values` on the rows that every model has seen."""
        if not self.probe or model == len(self.readings) - 1:
            return values
        return values[self.probe.target_rows if side == "target" else self.probe.source_rows]

    @cached_property
    def disagreement(self) -> formula.Disagreement:
        count = len(self.readings)
        source, target, heard = np.zeros((3, count, count))
        sides: Any = (source, self.sources, "source"), (target, self.readings, "target")
        for table, models, side in sides:
            predictions = np.stack(
                [self._shared(each.predictions, i, side) for i, each in enumerate(models)]
            )
            for j in self.heard:
                table[:, j] = (predictions != predictions[j]).mean(1)
        if self.probe:
            target[:-1, -1] = [self._against_probe(i, self.probe) for i in range(count - 1)]
        heard[:, self.heard] = 1
        np.fill_diagonal(heard, 0)
        return formula.Disagreement(source, target, heard)

    def _seems_shuffled(self, model: int) -> bool:
        """Whether it resembles the first model in every way but row by row on the target."""
        first, other = self.readings[0], self.readings[model]
        on_source = _agreement_beyond_chance(
            self.sources[0].predictions, self.sources[model].predictions
        )
        on_target = _agreement_beyond_chance(first.predictions, other.predictions)
        noise = 3 / np.sqrt(len(first.predictions))
        other_balance = np.abs(first.calibrated.mean(0) - other.calibrated.mean(0)).sum() / 2
        return bool(
            on_source > max(0.5, 3 * noise)
            and abs(on_target) < noise
            and max(first.evidence.drift, other.evidence.drift) < MILD_DRIFT
            and other_balance < 0.1
        )

    def on_other_rows(self) -> int:
        """A model whose target rows seem to be in another order than the first one's; else 0."""
        return next(filter(self._seems_shuffled, range(1, len(self.readings))), 0)

    def _against_probe(self, model: int, probe: Probe) -> float:
        """The probe knows only the source's classes. On any other, the model's own doubt counts."""
        reading = self.readings[model]
        predictions = reading.predictions[probe.target_rows]
        p = reweighted(reading.calibrated[probe.target_rows], reading.new_weights)
        differs, known = predictions != probe.reading.predictions, probe.source.counts > 0
        return np.where(known[predictions], differs, chance_wrong(p, predictions)).mean()

    def _own_probabilities(self, model: int) -> np.ndarray:
        """Between a new class balance and the source's, as far as the estimate is."""
        reading, c = self.readings[model], self.constants
        e = reading.evidence
        added = formula.drifted(e) * formula.from_moved_predictions(e, c)
        share = added / (e.same_balance - e.thresholded) if added else 0
        p = reweighted(reading.calibrated, reading.new_weights)
        if share:
            p *= 1 - share
            p += share * reweighted(reading.calibrated, reading.same_weights)
        return p

    @cached_property
    def _consensus(self) -> np.ndarray:
        weights = self.merit[self.heard] / self.merit[self.heard].sum()
        each = (self._shared(self._own_probabilities(j), j) for j in self.heard)
        return sum((w * p for w, p in zip(weights, each, strict=True)), np.zeros(1))

    def by_row(self, model: int, error: float) -> tuple[np.ndarray, Counts]:
        """Each row's chance of being wrong, and the counts by class, if the error is `error`."""
        p, predictions = self._own_probabilities(model), self.readings[model].predictions
        if len(self.readings) == 1:
            wrong = chances_for(p, predictions, error)
            return wrong, expected_counts(p, predictions, wrong)
        wrong, shared = chances_for(p, predictions, error), self._shared(np.arange(len(p)), model)
        wrong[shared] = chances_for(self._consensus, predictions[shared], error)
        return wrong, expected_counts(self._consensus, predictions[shared], wrong[shared])
