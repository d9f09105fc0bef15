"""The finished runs of a DomainBed sweep."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from shiftgauge.data import digits, domainbed_runs
from shiftgauge.data.domainbed_runs import Run
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.images import Part
from shiftgauge.data.kinds.base import Condition
from shiftgauge.errors import UserError
from shiftgauge.files import digest
from shiftgauge.workflow.config_files import expanded
from shiftgauge.workflow.origins.base import Cut, Origin, Record
from shiftgauge.workflow.plan import Model, PlannedStudy, Shard
from shiftgauge.workflow.store import Store

THEIR_NAMES = {
    "learning_rate": "lr",
    "batch_size": "batch_size",
    "weight_decay": "weight_decay",
    "dropout": "resnet_dropout",
}


def _run(model: Model) -> Run:
    assert model.run
    return model.run


class DomainBedSweep(Origin):
    found_as = "DomainBed's runs"

    def __init__(self, planned: PlannedStudy, store: Store) -> None:
        super().__init__(planned, store)
        # Each run shuffles MNIST its own way.
        self.reads_decoded = planned.dataset.kind != "rotated-mnist"

    @staticmethod
    def serves(planned: PlannedStudy) -> bool:
        return planned.study.domainbed is not None

    def _model(self, run: Run, targets: Condition, hashes: Hashes) -> Model:
        keys = {name: environment.key for name, environment in self.planned.environments.items()}
        sources = [keys[name] for name in self._sources(targets)]
        return Model(
            id=digest(hashes.of(run.folder / "model.pkl"), run.splitting(), sources),
            trial=run.hparams_seed,
            split=run.trial_seed,
            pool=digest(run.splitting()),
            steps=[run.steps],
            checked_against=digest(keys, run.logged_step, run.logged),
            run=run,
        )

    def plan(self, hashes: Hashes) -> Iterator[Shard]:
        study, planned = self.study, self.planned
        assert study.domainbed
        self._identify_environments(hashes, raw=True)
        names = list(planned.environments)
        wanted = planned.dataset.reader.conditions(study.conditions)
        runs, planned.left_out = domainbed_runs.sweep(
            expanded(study.domainbed), study.dataset, study.algorithms
        )
        found: dict[Condition, dict[str, Model]] = {}
        for run in sorted(runs, key=lambda run: (run.hparams_seed, run.trial_seed)):
            if not set() < set(run.test_envs) < set(range(len(names))):
                planned.left_out[str(run.folder)] = f"holds out {run.test_envs} of {names}"
                continue
            targets = tuple(names[i] for i in sorted(set(run.test_envs)))
            if not study.conditions or targets in wanted:
                model = self._model(run, targets, hashes)
                found.setdefault(targets, {})[model.id] = model
        if not found:
            why = "".join(f"\n  {run}: {why}" for run, why in list(planned.left_out.items())[:10])
            raise UserError(f"{study.domainbed} has no usable run on {study.dataset}.{why}")
        for targets, models in found.items():
            yield Shard(
                condition="+".join(targets),
                sources=self._sources(targets),
                targets=list(targets),
                models=list(models.values()),
            )

    def checkpoint(self, model: Model, step: int) -> Path:
        return _run(model).folder / "model.pkl"

    @cached_property
    def _mnist(self) -> tuple[np.ndarray, np.ndarray]:
        return digits.read_mnist(self.planned.dataset.path)

    def _wholes(self, run: Run, interpolation: str) -> list[Part]:
        if self.reads_decoded:
            return [self.decoded(name)[0] for name in self.planned.environments]
        return run.rotated(self._mnist, interpolation)

    def environments(self, shard: Shard, model: Model, record: Record) -> Cut:
        wholes = self._wholes(_run(model), record["interpolation"])
        return {
            name: (wholes[index], _run(model).roles(index, len(wholes[index])))
            for index, name in enumerate(self.planned.environments)
        }

    def record(self, shard: Shard, model: Model, step: int, earlier: Record | None) -> Record:
        """Checks the run against its log. A run that failed that check is checked again."""
        if earlier and not earlier["unusable"]:
            return earlier
        from shiftgauge.measures.domainbed_replay import Replay

        run = _run(model)
        replay = Replay(run, self.classifier(model, step), lambda how: self._wholes(run, how))
        how = replay.interpolation
        checksum = model.id if how == "bicubic" else digest(model.id, how)
        return {"checksum": checksum, "interpolation": how, "unusable": replay.spot_check()}

    def description(self, model: Model) -> dict[str, Any]:
        run = _run(model)
        drawn = {ours: run.hparams.get(theirs) for ours, theirs in THEIR_NAMES.items()}
        return {"algorithm": run.algorithm, **drawn, "checkpoint": str(run.folder / "model.pkl")}
