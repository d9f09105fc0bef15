"""Recomputing the accuracies in a DomainBed run's log, which proves that its splits are rebuilt."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

import torch

from shiftgauge.data.domainbed_runs import Run
from shiftgauge.data.images import Part
from shiftgauge.measures.classifier import Classifier, full_precision

TOLERANCE = 0.001


class Accuracy(NamedTuple):
    name: str
    logged: float
    recomputed: float
    size: int
    incomparable: str  # why the two may differ; empty if they must agree

    @property
    def agrees(self) -> bool:
        """Within the tolerance, or one image, which other hardware can round the other way."""
        allowed = max(TOLERANCE, 1 / self.size if self.size >= 100 else 0)
        return bool(self.incomparable) or abs(self.logged - self.recomputed) <= allowed + 1e-9


class Replay:
    def __init__(self, run: Run, model: Classifier, load: Callable[[str], list[Part]]) -> None:
        """`load` gives the run's environments for an interpolation."""
        self.run, self.model, self.load = run, model, cache(load)
        self.accuracy = cache(self._accuracy)

    def _accuracy(self, index: int, half: str, interpolation: str) -> Accuracy:
        whole = self.load(interpolation)[index]
        roles = self.run.roles(index, len(whole))
        part = whole[roles.training if half == "in" else roles.validation]
        with torch.inference_mode(), full_precision():
            predicted = torch.cat(
                [self.model(x).argmax(1) for x in self.model.batches(part.images)]
            )
        name, correct = f"env{index}_{half}_acc", predicted.cpu().numpy() == part.labels
        logged = self.run.logged.get(name, float("nan"))
        return Accuracy(
            name, logged, float(correct.mean()), len(part), self.run.incomparable(index)
        )

    @cached_property
    def interpolation(self) -> str:
        """No checkpoint records how its digits were rotated, so the log decides."""
        if self.run.dataset != "RotatedMNIST" or self.run.incomparable(0):
            return "bicubic"  # DomainBed logged its last step before it moved to bilinear
        misses = {"bicubic": 0.0, "bilinear": 0.0}
        for index, half in ((i, half) for half in ("out", "in") for i in range(5, 0, -1)):
            for how in misses:
                found = self.accuracy(index, half, how)
                misses[how] += abs(found.logged - found.recomputed) * found.size
            if abs(misses["bicubic"] - misses["bilinear"]) > 2.5:
                break
        return min(misses, key=misses.__getitem__)

    def accuracies(self) -> Iterator[Accuracy]:
        for index in range(len(self.load(self.interpolation))):
            yield from (self.accuracy(index, half, self.interpolation) for half in ("in", "out"))

    def spot_check(self) -> str:
        """Why the run is unusable: a held-out environment contradicts its log. Else empty."""
        index = self.run.test_envs[0]
        if self.run.incomparable(index):
            return ""
        found = self.accuracy(index, "out", self.interpolation)
        return "" if found.agrees else "the data does not reproduce the run's logged accuracy"
