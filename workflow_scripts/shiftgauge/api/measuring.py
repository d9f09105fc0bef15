"""`shiftgauge.measure`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftgauge.errors import UserError
from shiftgauge.measures.case import Case
from shiftgauge.measures.evaluate import Result, all_missing, as_numbers, evaluate
from shiftgauge.measures.registry import Registry

if TYPE_CHECKING:
    import torch

STUDY_ONLY = {
    "pool": "needs a pool of models, which only a study has",
    "target_labels": "needs target labels, which only a study reads",
}


class Measures(dict[str, float]):
    """Values by name. A missing one is NaN, and `reasons` says why."""

    def __init__(self, result: Result) -> None:
        super().__init__(as_numbers(result))
        self.reasons = {name: value for name, value in result.items() if isinstance(value, str)}


def measure(
    model: "torch.nn.Module | str | os.PathLike",
    source: Any,
    target: Any,
    measures: Iterable[str] | str = (),
    *,
    training: Any = None,
    features: str | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    measure_files: Iterable[str | Path] = (),
    transform: Callable[[Any], Any] | None = None,
    classes: Sequence[str] | None = None,
    samples: int = 2000,
    seed: int = 0,
    device: "str | torch.device | None" = None,
    batch_size: int | None = None,
) -> Measures:
    """Measures of one classifier, from labelled held-out `source` data and an unlabelled `target`.

    `measures` takes names of measures or families; the default is all that one model allows.
    `training` is a labelled sample of the training data, for which `source` otherwise stands in.
    `samples` caps how many examples keep their images and features. See docs/your-model.md.
    """
    registry, settings = Registry(measure_files), settings or {}
    asked = measures.split(",") if isinstance(measures, str) else list(measures)
    names = registry.select(name.strip() for name in asked if name.strip())
    if not any(asked):
        names = [name for name in names if not STUDY_ONLY.keys() & registry.family_of(name).needs]
    for name, given in settings.items():
        registry.family(name).resolved(given)
    if samples < 1 or seed < 0 or (batch_size is not None and batch_size < 1):
        raise UserError("`samples` and `batch_size` must be positive, and `seed` not negative.")
    families = registry.needed_for(names)

    import torch

    from shiftgauge.api.sampling import Sampler

    with torch.inference_mode(False):  # some measures need gradients, whatever the caller set
        sampler = Sampler(model, device, batch_size, transform, classes, features)
        keep = samples if any({"features", "model"} & set(f.needs) for f in families) else 1
        validation = sampler.source(source, keep, seed)
        case = Case(
            validation if training is None else sampler.source(training, keep, seed),
            validation,
            sampler.target(target, keep, seed),
            seed,
            model=sampler.model,
            device=sampler.model.device,
        )
        found: Result = {}
        for family in families:
            reasons = STUDY_ONLY | {"features": sampler.no_features}
            if reason := next(filter(None, map(reasons.get, family.needs)), None):
                found |= all_missing(family, reason)
            else:
                used = as_numbers({name: found[name] for name in family.uses})
                own = family.resolved(settings.get(family.name, {}))
                found |= evaluate(family, own, replace(case, values=used))
    return Measures({name: found[name] for name in names})
