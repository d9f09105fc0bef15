"""A study's caption, worked out from the settings that ran and the published protocol's."""

import math
from collections.abc import Iterator
from functools import cache

from shiftgauge.errors import unknown
from shiftgauge.measures.registry import Registry
from shiftgauge.models.architecture import DIGITS
from shiftgauge.workflow import bundle, config_files
from shiftgauge.workflow.config import DRAWN, Network, Study, bounds, resolve
from shiftgauge.workflow.origins import origin_of
from shiftgauge.workflow.origins.base import Origin
from shiftgauge.workflow.plan import Plan, PlannedStudy, Shard

PUBLISHED = ("rotated-mnist", "pacs", "vlcs", "office-home", "projnorm-cifar10")
SIZES = ("samples", "steps", "batch_size", "passes", "bisections", "folds", "copies")


@cache
def _protocols() -> dict[str, Study]:
    """As the project defines them, whatever the user's config says."""
    defaults = config_files.read(bundle.DEFAULTS)
    defaults["studies"]["all"] = {"combines": PUBLISHED}
    return resolve(defaults | {"study": "all"})[1]


def _protocol_of(study: Study) -> Study | None:
    if study.protocol and study.protocol not in PUBLISHED:
        raise unknown("protocol", study.protocol, PUBLISHED)
    if study.outputs:
        return None
    same_data = (each for each in _protocols().values() if each.dataset == study.dataset)
    return _protocols()[study.protocol] if study.protocol else next(same_data, None)


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _drawn(name: str, distribution: str | list[float]) -> str:
    low, high = bounds(distribution)
    if name == "batch_size":  # it is rounded down, and the end of a range is never drawn
        is_range = isinstance(distribution, str) and low < high
        low, high = int(low), math.ceil(high) - 1 if is_range else int(high)
    return f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"


def _pixels(planned: PlannedStudy, study: Study, network: Network) -> int:
    return network.input_size or study.image_size * planned.dataset.reader.resizes


def _network(planned: PlannedStudy, network: Network) -> str:
    name = (
        f"digit network of width {network.width}" if network.name == DIGITS else network.described
    )
    name += " from scratch" * network.from_scratch
    size = _pixels(planned, planned.study, network)
    return f"{name} at {size} px" if size else name


def _training(study: Study, usual: Study) -> Iterator[str]:
    """The steps, and whatever else is unusual."""
    yield _counted(study.training.steps, "step")
    theirs = usual.training.model_dump()
    for name, value in study.training.model_dump(exclude={"steps", "precision"}).items():
        if value != theirs[name] and (value, theirs[name]) != ("frozen", "auto"):
            shown = _drawn(name, value) if name in DRAWN else str(value).lower()
            if name == "augment":
                yield "with augmentation" if value else "no augmentation"
            else:
                yield f"{name.replace('_', ' ')} {shown}"


def _smaller_measures(planned: PlannedStudy, protocol: Study) -> bool:
    for name, entry in planned.families.items():
        theirs = entry.family.resolved(protocol.settings.get(name, {}))
        if any(entry.settings[key] < theirs[key] for key in SIZES if theirs.get(key)):
            return True
    return planned.study.samples < protocol.samples or bool(planned.study.target_size)


def _is_smaller(origin: Origin, shards: list[Shard], protocol: Study) -> bool:
    planned, study = origin.planned, origin.study
    models = sum(len(shard.models) for shard in shards)
    conditions = len(planned.dataset.reader.conditions([]))
    if len({shard.condition for shard in shards}) < conditions:
        return True
    if models < conditions * protocol.trials * protocol.splits:
        return True
    if origin.found_as:
        return False

    def sizes(each: Study) -> tuple[float, ...]:
        own = 0 if planned.dataset.reader.resizes else planned.dataset.reader.shape(0).side
        pixels = min(_pixels(planned, each, network) or own for network in each.network)
        width = min(network.width for network in each.network)
        trained_whole = not any(network.frozen for network in each.network)
        return (
            each.training.steps,
            bounds(each.training.batch_size)[1],
            width,
            pixels,
            trained_whole,
        )

    return any(ours < theirs for ours, theirs in zip(sizes(study), sizes(protocol), strict=True))


def _settings(origin: Origin, shards: list[Shard], usual: Study, measures: int) -> list[str]:
    planned, models = origin.planned, sum(len(shard.models) for shard in shards)
    networks = " or ".join(_network(planned, network) for network in origin.study.network)
    words = [origin.found_as] if origin.found_as else [networks, *_training(origin.study, usual)]
    conditions = len({shard.condition for shard in shards})
    words.append(f"{_counted(models, 'model')} in {_counted(conditions, 'condition')}")
    if planned.encoders and any("model" in f.family.needs for f in planned.families.values()):
        words.append("measures that need the network take the head alone, without its encoder")
    if size := origin.study.target_size:
        words.append(f"measures see {_counted(size, 'target example')}")
    if len(planned.measures) < measures:
        words.append(f"{len(planned.measures)} of {measures} measures")
    return words


def label_of(plan: Plan, registry: Registry) -> str:
    """It starts with "Reduced study:" if any part is smaller than its protocol."""
    parts, reduced = [], False
    for name, planned in plan.studies.items():
        study, protocol = planned.study, _protocol_of(planned.study)
        origin = origin_of(planned, plan.store)
        shards = [shard for shard in plan.shards.values() if shard.study == name]
        words = _settings(origin, shards, protocol or Study(), len(registry.measures))
        if protocol and (smaller_measures := _smaller_measures(planned, protocol)):
            words.append("measures at smaller settings")
        if protocol and (smaller_measures or _is_smaller(origin, shards, protocol)):
            reduced = True
        reduced = reduced or bool(study.reduced)
        parts.append(", ".join(filter(None, (study.dataset, *words, study.reduced))))
    if len(parts) > 3:
        models = sum(len(shard.models) for shard in plan.shards.values())
        parts = [f"{_counted(models, 'model')} on {len(parts)} datasets"]
    return f"{'Reduced study' if reduced else 'Study'}: {'; '.join(parts)}."
