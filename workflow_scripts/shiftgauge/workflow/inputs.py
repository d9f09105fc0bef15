"""A shard's data and models, read from the store."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftgauge.data import cache, digits
from shiftgauge.data.images import Part
from shiftgauge.data.splits import Roles, roles
from shiftgauge.measures.case_building import Parts, divide
from shiftgauge.workflow.plan import Model, Plan, Shard

if TYPE_CHECKING:
    import torch

    from shiftgauge.measures.classifier import Classifier


class Inputs:
    def __init__(self, plan: Plan, shard: Shard) -> None:
        self.store, self.shard, self.planned = plan.store, shard, plan.studies[shard.study]
        self.study = self.planned.study
        self._read: dict[str, tuple[Part, list[str]]] = {}

    def environment(self, name: str) -> tuple[Part, list[str]]:
        if name not in self._read:
            key = self.planned.environments[name].key
            self._read[name] = cache.read(self.store.environment(key))
        return self._read[name]

    @cached_property
    def mnist(self) -> tuple[np.ndarray, np.ndarray]:
        return digits.read_mnist(self.planned.dataset.path)

    @cached_property
    def device(self) -> "torch.device":
        from shiftgauge.device import set_up

        return set_up(self.study.device, self.study.threads)

    def whole(self, model: Model, interpolation: str) -> list[Part]:
        """Every environment, as this model's training saw them."""
        if model.run and self.planned.dataset.kind == "rotated-mnist":
            return model.run.rotated(self.mnist, interpolation)
        return [self.environment(name)[0] for name in self.planned.environments]

    def roles(self, model: Model, name: str, size: int) -> Roles:
        if model.run:
            return model.run.roles(list(self.planned.environments).index(name), size)
        return roles(self.planned.environments[name], size, model.split)

    def parts(self, model: Model, record: dict[str, Any]) -> Parts:
        whole = self.whole(model, record.get("interpolation", ""))
        split = {
            name: (part, self.roles(model, name, len(part)))
            for name, part in zip(self.planned.environments, whole, strict=True)
        }
        sources, targets = (
            [split[n] for n in ns] for ns in (self.shard.sources, self.shard.targets)
        )
        return divide(sources, targets, self.study.samples, self.study.seed)

    def classifier(self, model: Model, step: int) -> "Classifier":
        from shiftgauge.measures.classifier import Classifier
        from shiftgauge.models.loading import load

        device = self.device
        path = (
            model.run.folder / "model.pkl" if model.run else self.store.checkpoint(model.id, step)
        )
        return Classifier(load(path), device)
