"""From the config to a plan: models and their identities, shards, and measure jobs."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shiftgauge.analysis.layout import Experiment
from shiftgauge.data import domainbed_runs
from shiftgauge.data.catalogue import require_shared_class
from shiftgauge.data.datasets import CLEAN, Dataset, Environment
from shiftgauge.data.hashes import Hashes
from shiftgauge.errors import UserError, unknown
from shiftgauge.files import digest
from shiftgauge.fingerprint import PACKAGE, fingerprint
from shiftgauge.measures.registry import Registry
from shiftgauge.models.architecture import DIGITS, Architecture
from shiftgauge.training.recipe import TRAINING_VERSION, Recipe
from shiftgauge.workflow import machine
from shiftgauge.workflow.config import Study, draw, explained, resolve
from shiftgauge.workflow.config_files import expanded
from shiftgauge.workflow.plan import Measuring, Model, Plan, PlannedFamily, PlannedStudy, Shard
from shiftgauge.workflow.store import Store

MOST_MODELS = 200_000
NOISE_FAMILY = "divergence"
SHIFTED = ("corrupted-digits", "cifar10-c")
Condition = tuple[str, ...]  # the held-out environments


def forward_code() -> str:
    """Fingerprint of the code between a checkpoint and what a family is given."""
    return fingerprint(PACKAGE / "measures/forward_pass.py", PACKAGE / "measures/case_building.py")


def _conditions(study: Study, dataset: Dataset, names: list[str]) -> list[Condition]:
    if dataset.kind in SHIFTED:
        if study.conditions:
            raise UserError(f"{study.dataset} always trains on '{CLEAN}'. Remove `conditions`.")
        return [tuple(names[1:])]
    if not study.conditions:
        return [c for n in (1, 2) if n < len(names) for c in itertools.combinations(names, n)]
    for held_out in study.conditions:
        if extra := set(held_out) - set(names):
            raise unknown(f"environment of {study.dataset}:", min(extra), names)
        if not 0 < len(set(held_out)) < len(names):
            raise UserError(f"The condition {held_out} must hold out some, not all, of {names}.")
    return list(dict.fromkeys(tuple(n for n in names if n in held) for held in study.conditions))


def _weights_file(architecture: Architecture, file: Path, hashes: Hashes) -> list[object]:
    """What identifies the weights in a file. It is checked against the network once."""

    def searched(file: Path) -> bool:
        from shiftgauge.models.pretrained import from_file

        return from_file(architecture, file)[1]

    fits = f"weights of {digest(architecture.name, architecture.options)}"
    return [hashes.of(file), "searched"] if hashes.fact(file, fits, searched) else [hashes.of(file)]


def _architecture(study: Study, hashes: Hashes) -> Architecture:
    network = study.network
    architecture = Architecture(**network.model_dump(exclude={"weights"}))
    if network.weights == "random" or (network.name, network.weights) == (DIGITS, "hub"):
        return architecture
    if network.name == DIGITS:
        raise UserError(
            "The digit network takes no network.weights. Remove it, or set network.name to the "
            "timm network that the weights are from."
        )
    source: list[object] = [False]
    if network.weights != "hub":
        source = _weights_file(architecture, expanded(network.weights), hashes)
    pretrained = digest(network.name, network.options, *source)
    return architecture.model_copy(update={"pretrained": pretrained})


def _check_classes(planned: PlannedStudy, conditions: list[Condition], hashes: Hashes) -> None:
    if planned.dataset.kind == "folder" and planned.dataset.path.exists():
        labels = {
            name: {label for _, label in environment.catalogue(hashes).files(name)}
            for name, environment in planned.environments.items()
        }
        for targets in conditions:
            require_shared_class(labels, targets)


def _models(planned: PlannedStudy, targets: Condition) -> Iterator[Model]:
    """Trials come first in the order, so that more of them only add shards."""
    study, training = planned.study, planned.study.training
    if late := [step for step in study.checkpoints if step > training.steps]:
        raise UserError(f"`checkpoints` asks for step {late[0]} of {training.steps}. Lower it.")
    sources = [name for name in planned.environments if name not in targets]
    data = [planned.environments[name].key for name in sources]
    network, fixed = planned.architecture.identity(), training.model_dump()
    drawn = ("learning_rate", "batch_size", "weight_decay", "dropout")
    for trial in range(study.trials):
        values = fixed | {name: draw(fixed[name], sources, trial, name) for name in drawn}
        values["batch_size"] = int(values["batch_size"])
        try:
            dropout = Architecture(dropout=values.pop("dropout")).dropout
            recipe = Recipe.model_validate(values)
        except ValidationError as error:
            raise explained(error, "training") from error
        settings = network, dropout, recipe.identity()
        for split in range(study.splits):
            yield Model(
                id=digest(TRAINING_VERSION, data, split, trial, *settings),
                trial=trial,
                split=split,
                pool=str(split),
                dropout=dropout,
                recipe=recipe,
                steps=sorted({*study.checkpoints, training.steps}),
            )


def _adopted(
    planned: PlannedStudy, conditions: list[Condition], hashes: Hashes
) -> dict[Condition, list[Model]]:
    """The usable runs of a DomainBed sweep. Notes the others in `planned.left_out`."""
    study, names = planned.study, list(planned.environments)
    assert study.domainbed
    runs, planned.left_out = domainbed_runs.sweep(
        expanded(study.domainbed), study.dataset, study.algorithms
    )
    found: dict[Condition, dict[str, Model]] = {}
    for run in sorted(runs, key=lambda run: (run.hparams_seed, run.trial_seed)):
        if not set() < set(run.test_envs) < set(range(len(names))):
            planned.left_out[str(run.folder)] = f"holds out {run.test_envs} of {names}"
            continue
        targets = tuple(names[i] for i in sorted(set(run.test_envs)))
        if study.conditions and targets not in conditions:
            continue
        data = [e.key for name, e in planned.environments.items() if name not in targets]
        model_id = digest(hashes.of(run.folder / "model.pkl"), run.splitting(), data)
        found.setdefault(targets, {})[model_id] = Model(
            id=model_id,
            trial=run.hparams_seed,
            split=run.trial_seed,
            pool=digest(run.splitting()),
            run=run,
            steps=[run.steps],
        )
    if not found:
        reasons = "".join(f"\n  {run}: {why}" for run, why in list(planned.left_out.items())[:10])
        raise UserError(f"{study.domainbed} has no usable run on {study.dataset}.{reasons}")
    return {targets: list(models.values()) for targets, models in found.items()}


def _families(study: Study, registry: Registry, code: str) -> dict[str, PlannedFamily]:
    for name, settings in study.settings.items():
        registry.family(name).resolved(settings)
    planned: dict[str, PlannedFamily] = {}
    for family in registry.needed_for(_measures(study, registry)):
        settings = family.resolved(study.settings.get(family.name, {}))
        used = [planned[registry.family_of(name).name].key for name in family.uses]
        own = fingerprint(family.path)
        key = digest(own, settings, used, code, study.samples, study.seed)
        planned[family.name] = PlannedFamily(family=family, settings=settings, code=own, key=key)
    return planned


def _measures(study: Study, registry: Registry) -> list[str]:
    chosen = registry.select(study.measures)
    return list(dict.fromkeys(["source_error", "target_error", *chosen]))


def _add_shards(plan: Plan, name: str, targets: Condition, models: list[Model]) -> list[str]:
    planned = plan.studies[name]
    study, environments = planned.study, planned.environments
    data = [environments[target].key for target in targets]
    outputs = digest(plan.forward_code, data, study.samples, study.seed)
    keys = []
    for start in range(0, len(models), study.shard_size):
        members = models[start : start + study.shard_size]
        trained = digest([(model.id, model.steps) for model in members])
        keys.append(digest(trained, outputs))
        plan.shards[keys[-1]] = Shard(
            study=name,
            condition="corrupted" if planned.dataset.kind in SHIFTED else "+".join(targets),
            sources=[source for source in environments if source not in targets],
            targets=list(targets),
            models=members,
            trained=trained,
            outputs=outputs,
        )
    return keys


def _add_measuring(plan: Plan, planned: PlannedStudy, shards: list[str], noise: bool) -> None:
    study, targets = planned.study, plan.shards[shards[0]].targets
    jobs: dict[str, dict[str, str]] = {}  # by measure, then shard
    for name, entry in planned.families.items():
        for group in [shards] if "pool" in entry.family.needs else [[shard] for shard in shards]:
            uses = sorted({jobs[used][shard] for used in entry.family.uses for shard in group})
            key = digest(name, entry.key, group, uses, targets, study.control)
            plan.measuring[key] = Measuring(family=name, shards=group, uses=uses)
            for measure in entry.family.measures:
                jobs.setdefault(measure, {}).update(dict.fromkeys(group, key))
        if noise and name == NOISE_FAMILY and study.noise.models:
            key = digest(entry.key, shards[0], targets, study.noise.model_dump())
            plan.measuring[key] = Measuring(family=name, shards=shards[:1], noise=True)


def make_plan(raw: dict[str, Any], cluster: bool = False) -> Plan:
    """Check the config and plan its study. Imports torch only to check a new weights file."""
    config, studies = resolve(raw)
    registry = Registry([expanded(file) for file in config.measure_files])
    shifted = {config.datasets[study.dataset].kind in SHIFTED for study in studies.values()}
    if len(shifted) > 1:
        raise UserError("A study of corrupted test sets cannot be combined with one of domains.")
    experiment: Experiment = "shifts" if shifted.pop() else "domains"
    plan = Plan(
        name=config.study,
        store=Store(expanded(config.store)),
        results=expanded(config.results) / config.study,
        experiment=experiment,
        example=fingerprint(PACKAGE / "measures/toy_domains.py") if experiment == "domains" else "",
        forward_code=forward_code(),
        studies={},
        shards={},
        measuring={},
    )
    hashes = Hashes(plan.store.hashes)
    for name, study in studies.items():
        study, dataset = machine.settled(study, cluster), config.datasets[study.dataset]
        families = _families(study, registry, plan.forward_code)
        path = expanded(config.data_dir) / expanded(dataset.path)
        dataset = dataset.model_copy(update={"path": path})
        size, names = study.image_size * (dataset.kind == "folder"), dataset.names()
        conditions = _conditions(study, dataset, names)
        if (count := len(conditions) * study.trials * study.splits) > MOST_MODELS:
            raise UserError(
                f"{count:,} models exceed the limit of {MOST_MODELS:,}. Lower `trials`."
            )
        as_domainbed = study.domainbed is not None
        plan.studies[name] = planned = PlannedStudy(
            study=study,
            dataset=dataset,
            environments={
                n: Environment(name=n, dataset=dataset, size=size, raw=as_domainbed).identified(
                    hashes
                )
                for n in names
            },
            architecture=_architecture(study, hashes),
            measures=_measures(study, registry),
            families=families,
        )
        if as_domainbed:
            models = _adopted(planned, conditions, hashes)
        else:
            _check_classes(planned, conditions, hashes)
            models = {targets: list(_models(planned, targets)) for targets in conditions}
        for index, targets in enumerate(models):
            shards = _add_shards(plan, name, targets, models[targets])
            _add_measuring(plan, planned, shards, noise=index == 0)
    hashes.save()
    return plan
