"""The training job: make each checkpoint that a shard lacks, then list them all."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shiftgauge.data import cache
from shiftgauge.errors import UserError
from shiftgauge.files import read_json, seed_of, write_json
from shiftgauge.models import tensors
from shiftgauge.models.architecture import DIGITS
from shiftgauge.models.networks import initial
from shiftgauge.progress import progress
from shiftgauge.training.sweep import Task, interleave
from shiftgauge.training.trainer import Run, TrainingData
from shiftgauge.workflow.inputs import Inputs
from shiftgauge.workflow.plan import Model, Plan, Shard

TOGETHER = 4  # digit networks at once on a GPU; one alone leaves it idle at small batches


def _tasks(inputs: Inputs, wanted: list[tuple[Model, dict[int, Path]]]) -> Iterator[Task]:
    names, architecture = inputs.shard.sources, inputs.planned.architecture
    wholes, classes = zip(*map(inputs.environment, names), strict=True)
    _, channels, size, _ = wholes[0].images[np.arange(1)].read().shape
    if len(classes[0]) < 2:
        raise UserError(f"{inputs.study.dataset} has one class. A classifier needs two or more.")
    if channels == 1 and inputs.study.training.augment:
        raise UserError("`augment` is for colour photographs. Set it to false for digits.")
    known = {"channels": channels, "image_size": size, "classes": classes[0]}
    stored = (inputs.store.environment(inputs.planned.environments[name].key) for name in names)
    windows = set(filter(None, map(cache.window, stored)))
    known["window"] = windows.pop() if len(windows) == 1 else None
    weights = inputs.store.weights(architecture.pretrained) if architecture.pretrained else None
    data: dict[int, TrainingData] = {}
    for model, checkpoints in wanted:
        assert model.recipe
        if model.split not in data:
            pairs = zip(names, wholes, strict=True)
            parts = [whole[inputs.roles(model, name, len(whole)).training] for name, whole in pairs]
            data[model.split] = TrainingData(parts, inputs.device)
        own, seed = (
            architecture.model_copy(update=known | {"dropout": model.dropout}),
            seed_of(model.id),
        )
        run = Run(initial(own, seed, weights), data[model.split], model.recipe, seed)
        resume = inputs.store.model(model.id) / "resume.safetensors"
        yield Task(run, checkpoints, resume, inputs.study.save_seconds)


def _train(inputs: Inputs) -> None:
    shard, wanted, images = inputs.shard, [], 0
    for model in shard.models:
        paths = {step: inputs.store.checkpoint(model.id, step) for step in model.steps}
        if model.recipe and (absent := {s: path for s, path in paths.items() if not path.exists()}):
            wanted.append((model, absent))
            images += max(absent) * model.recipe.batch_size * len(shard.sources)
    what = f"{inputs.study.dataset} without {shard.condition}"
    print(f"Training {len(wanted)} of {len(shard.models)} models, {what}", flush=True)
    small = inputs.study.device == "cuda" and inputs.planned.architecture.name == DIGITS
    with progress(f"training, {what}", images) as bar:
        for seen in interleave(_tasks(inputs, wanted), TOGETHER if small else 1):
            bar.update(seen)


def _adopt(inputs: Inputs, model: Model) -> dict[str, Any]:
    """Check a DomainBed run against its log, once."""
    from shiftgauge.measures.domainbed_replay import Replay

    assert model.run
    path = inputs.store.model(model.id) / "adopted.json"
    if not path.exists():
        classifier = inputs.classifier(model, model.steps[-1])
        replay = Replay(model.run, classifier, lambda how: inputs.whole(model, how))
        record = {"checksum": model.id, "interpolation": replay.interpolation}
        write_json(path, record | {"unusable": replay.spot_check()})
    return read_json(path)


def train_shard(plan: Plan, shard: Shard) -> None:
    inputs = Inputs(plan, shard)
    if not inputs.study.domainbed:
        _train(inputs)
    records = {
        f"{model.id}/{step}": _adopt(inputs, model)
        if model.run
        else tensors.describe(plan.store.checkpoint(model.id, step))
        for model, step in shard.checkpoints()
    }
    write_json(plan.store.trained(shard.trained), records)
