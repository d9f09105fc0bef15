"""What every origin of models provides. Planning uses it too, so torch is imported late."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftgauge.data import cache
from shiftgauge.data.datasets import Environment
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.images import Part
from shiftgauge.data.splits import Roles
from shiftgauge.files import digest
from shiftgauge.measures.case_building import Parts, divide
from shiftgauge.workflow.forcing import Redo
from shiftgauge.workflow.plan import Model, PlannedStudy, Shard
from shiftgauge.workflow.store import Store

if TYPE_CHECKING:
    import torch

    from shiftgauge.measures.classifier import Classifier

# Of one checkpoint: a `checksum` that changes with its outputs, why it is `unusable` or "",
# and anything else that its origin wants to keep.
Record = dict[str, Any]
Cut = dict[str, tuple[Part, Roles]]  # by environment
Outputs = dict[str, dict[str, np.ndarray]]  # "logits" and "features", each by part


class Origin(ABC):
    reads_decoded = True  # or else the dataset's original files
    found_as = ""  # what captions call its models, if the study does not train them
    quick = False  # whether a family takes so little time that one job can do a whole dataset

    def __init__(self, planned: PlannedStudy, store: Store) -> None:
        self.planned, self.study, self.store = planned, planned.study, store
        self._read = functools.cache(cache.read)

    # While planning

    @staticmethod
    @abstractmethod
    def serves(planned: PlannedStudy) -> bool: ...

    def studies(self, name: str) -> dict[str, PlannedStudy]:
        """The study with its defaults settled, by name. One of several datasets gives several."""
        return {name: self.planned}

    @abstractmethod
    def plan(self, hashes: Hashes) -> Iterator[Shard]:
        """Fill in the planned study's environments, and give each condition as one shard."""

    def _identify_environments(self, hashes: Hashes, raw: bool = False) -> None:
        dataset = self.planned.dataset
        size = self.study.image_size * dataset.reader.resizes
        for name in dataset.reader.names():
            environment = Environment(name=name, dataset=dataset, size=size, raw=raw)
            self.planned.environments[name] = environment.identified(hashes)

    def _sources(self, targets: tuple[str, ...]) -> list[str]:
        return [name for name in self.planned.environments if name not in targets]

    def stored(self, model: Model, step: int) -> Path | None:
        """The checkpoint's place in the store. None if it is the user's file, and lies outside."""
        return None

    def needed_to_provide(self, shard: Shard) -> list[str]:
        """The environments that `provide` and `record` read."""
        return shard.sources + shard.targets

    # In jobs

    def provide(self, shard: Shard, wanted: list[tuple[Model, int]], redo: Redo) -> None:  # noqa: B027
        """Make those of the `wanted` checkpoints that the store lacks."""

    @abstractmethod
    def record(self, shard: Shard, model: Model, step: int, earlier: Record | None) -> Record: ...

    @abstractmethod
    def description(self, model: Model) -> dict[str, Any]:
        """The model's own columns in models.parquet."""

    @abstractmethod
    def checkpoint(self, model: Model, step: int) -> Path: ...

    @abstractmethod
    def environments(self, shard: Shard, model: Model, record: Record) -> Cut:
        """Every environment, cut up as it was for this model's training."""

    def data_key(self, name: str, network: int = 0) -> str:
        """The key of an environment in the store, as one of the study's networks takes it."""
        key, encoders = self.planned.environments[name].key, self.planned.encoders
        if not encoders:
            return key
        return digest(
            key,
            encoders[network].pretrained,
            encoders[network].input_size,
            self.study.training.precision,
        )

    def decoded(self, name: str, network: int = 0) -> tuple[Part, list[str]]:
        """An environment and its class names."""
        return self._read(self.store.environment(self.data_key(name, network)))

    @cached_property
    def device(self) -> "torch.device":
        from shiftgauge.device import set_up

        return set_up(self.study.device, self.study.threads)

    def parts(self, shard: Shard, model: Model, record: Record) -> Parts:
        found = self.environments(shard, model, record)
        sources, targets = ([found[n] for n in names] for names in (shard.sources, shard.targets))
        return divide(sources, targets, self.study.samples, self.study.seed)

    def classifier(self, model: Model, step: int) -> "Classifier":
        from shiftgauge.measures.classifier import Classifier
        from shiftgauge.models.loading import load

        device = self.device  # first, since it fixes the number of threads
        return Classifier(load(self.checkpoint(model, step)), device)

    def outputs(self, shard: Shard, model: Model, step: int, record: Record) -> Outputs:
        from shiftgauge.measures.forward_pass import outputs

        return outputs(self.classifier(model, step), self.parts(shard, model, record))
