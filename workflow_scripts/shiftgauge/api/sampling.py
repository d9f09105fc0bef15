"""One pass of a model over a user's data, keeping all logits and a random sample of the rest."""

import copy
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from shiftgauge.api import arrays
from shiftgauge.api.sources import Reader
from shiftgauge.data.images import Images
from shiftgauge.errors import Missing, UserError
from shiftgauge.measures.case import Labelled, Sample, absent
from shiftgauge.measures.classifier import Classifier, full_precision
from shiftgauge.models.loading import load


class Reservoir:
    """A uniform sample of a stream's rows, the same however the stream is cut into batches."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self.rng, self.seen = size, np.random.default_rng(seed), 0
        self.slots: dict[int, tuple[int, list[np.ndarray]]] = {}

    def add(self, count: int, columns: list[np.ndarray]) -> None:
        rows = np.arange(self.seen, self.seen + count)
        slots = np.where(rows < self.size, rows, self.rng.random(count) * (rows + 1)).astype(int)
        for i in np.flatnonzero(slots < self.size):
            self.slots[slots[i]] = rows[i], [column[i].copy() for column in columns]
        self.seen += count

    def finish(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """A random order of all rows that starts with the sample, and the sample's columns."""
        kept = [self.slots[slot] for slot in self.rng.permutation(len(self.slots))]
        first = np.array([row for row, _ in kept], int)
        rest = self.rng.permutation(np.setdiff1d(np.arange(self.seen), first))
        return np.r_[first, rest], [np.stack(c) for c in zip(*(c for _, c in kept), strict=True)]


class Sampler:
    """Works on a copy of the model, so the caller's own comes back unchanged."""

    def __init__(
        self,
        model: nn.Module | str | os.PathLike,
        device: str | torch.device | None,
        batch_size: int | None,
        transform: Callable[[Any], Any] | None,
        classes: Sequence[str] | None,
        features: str | None = None,
    ) -> None:
        if not isinstance(model, nn.Module | str | os.PathLike):
            raise UserError(f"Expected a torch module or a checkpoint's path, not {type(model)}.")
        own = (
            copy.deepcopy(model) if isinstance(model, nn.Module) else load(Path(model).expanduser())
        )
        if device is None and isinstance(own, nn.Module):
            device = next(own.parameters(), torch.empty(0)).device
        try:
            place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
            torch.empty(0, device=place)
        except (RuntimeError, AssertionError) as error:
            raise UserError(f"The device '{device}' is not available here. Use cpu.") from error
        self.model = Classifier(own, place, features, batch_size)
        self.reader = Reader(self.model.module, transform, classes)
        self.no_features = ""  # why the model gives none
        self.probed = False

    def _probe(self, images: np.ndarray) -> None:
        """Run a few examples, to find out early what the model takes and what it gives."""
        try:
            x = self.model.prepare(images[:8])
            scores = arrays.as_array(self.model(x))
        except UserError:
            raise
        except (RuntimeError, TypeError, ValueError, AssertionError) as error:
            raise UserError(
                f"The model rejects {images.dtype} inputs of shape {images.shape[1:]}: {error}"
            ) from error
        self.model.returns_probabilities, self.probed = arrays.are_probabilities(scores), True
        try:
            self.model.outputs(x)
        except Missing as missing:
            self.no_features = str(missing)

    def _pass(self, data: Any, role: str, keep: int, seed: int) -> tuple[Sample, np.ndarray, list]:
        reservoir, logits, labels, self.probed = Reservoir(keep, seed), [], [], False
        with torch.no_grad(), full_precision() if keep else nullcontext():
            for images, given in self.reader.batches(data, labelled=role == "source"):
                labels += [] if given is None else [arrays.as_array(given)]
                if len(images) and not self.probed:
                    self.model.returns_probabilities = False
                    self._probe(images)
                features = []
                for x in self.model.batches(Images.of(images)):
                    z, f = (
                        self.model.outputs(x)
                        if keep and not self.no_features
                        else (self.model(x), None)
                    )
                    logits.append(arrays.as_array(z))
                    features += [] if f is None else [arrays.as_array(f)]
                if keep:
                    reservoir.add(
                        len(images), [images, np.concatenate(features)] if features else [images]
                    )
        if not logits:
            raise UserError(f"The {role} holds no examples.")
        z = np.concatenate(logits).astype(np.float64)
        if not keep:
            return Sample(z), np.arange(len(z)), labels
        order, (pixels, *rest) = reservoir.finish()
        return (
            Sample(z[order], rest[0] if rest else absent("features"), Images.of(pixels)),
            order,
            labels,
        )

    def target(self, data: Any, keep: int = 0, seed: int = 0) -> Sample:
        """`keep` is how many examples keep their images and features."""
        return self._pass(data, "target", keep, seed)[0]

    def source(self, data: Any, keep: int = 0, seed: int = 0) -> Labelled:
        sample, order, given = self._pass(data, "source", keep, seed)
        classes = sample.logits.shape[1]
        if self.reader.expected_classes not in (None, classes):
            raise UserError(
                f"The source has {self.reader.expected_classes} class folders, but the model has "
                f"{classes} classes. Give `classes`: all their names, in the order of its outputs."
            )
        labels = arrays.checked_labels(np.concatenate(given), len(sample), classes)[order]
        columns = sample.logits, sample.features, sample.images
        return Labelled(*columns, labels=labels, environments=np.zeros_like(labels))
