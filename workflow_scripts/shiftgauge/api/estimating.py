"""`shiftgauge.estimate`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from shiftgauge.api import arrays
from shiftgauge.errors import UserError
from shiftgauge.measures.case import Labelled, Sample
from shiftgauge.measures.estimator import estimate_error

if TYPE_CHECKING:
    import torch

    Model = torch.nn.Module | str | os.PathLike


@dataclass(frozen=True)
class Estimate:
    """A model's error on the target, with a 90% interval. Errors run from 0 to 1."""

    model: str
    source_error: float
    estimated_error: float
    low: float
    high: float


def _estimate(name: str, validation: Labelled, target: Sample) -> Estimate:
    if not (np.isfinite(validation.logits).all() and np.isfinite(target.logits).all()):
        raise UserError(f"The outputs of {name} are not finite. Check its weights and the inputs.")
    return Estimate(name, validation.error, *estimate_error(target, validation))


def _from_logits(source: Any, target: Any) -> Estimate:
    name = "logits"
    if isinstance(source, str | os.PathLike):
        source = tuple(arrays.read(Path(source), key) for key in ("logits", "labels"))
    if isinstance(target, str | os.PathLike):
        name, target = str(target), arrays.read(Path(target), "logits")
    if not isinstance(source, tuple | list) or len(source) != 2:
        raise UserError("Without a model, the source must be the pair (logits, labels).")
    z, t = arrays.checked_logits(source[0], "source"), arrays.checked_logits(target, "target")
    if z.shape[1] != t.shape[1]:
        raise UserError(f"The source has {z.shape[1]} classes, but the target has {t.shape[1]}.")
    labels = arrays.checked_labels(source[1], *z.shape)
    return _estimate(
        name, Labelled(z, labels=labels, environments=np.zeros_like(labels)), Sample(t)
    )


@overload
def estimate(model: "Model | None", source: Any, target: Any, **options: Any) -> Estimate: ...
@overload
def estimate(
    model: "list[Any] | tuple[Model, ...] | Mapping[str, Model]",
    source: Any,
    target: Any,
    **options: Any,
) -> list[Estimate]: ...
def estimate(  # type: ignore[misc]
    model: Any,
    source: Any,
    target: Any,
    *,
    transform: Callable[[Any], Any] | None = None,
    classes: Sequence[str] | None = None,
    device: "str | torch.device | None" = None,
    batch_size: int | None = None,
) -> Estimate | list[Estimate]:
    """Estimate a classifier's error on an unlabelled `target`, from held-out `source` data.

    Given a list or a dict of models, returns their estimates ranked, the best first. Given None,
    `source` is (logits, labels) and `target` is logits. See docs/your-model.md.
    """
    if model is None:
        return _from_logits(source, target)

    from shiftgauge.api.sampling import Sampler

    def one(name: object, each: Any) -> Estimate:
        sampler = Sampler(each, device, batch_size, transform, classes)
        return _estimate(str(name), sampler.source(source), sampler.target(target))

    def name_of(each: Any, suffix: str = "") -> object:
        return each if isinstance(each, str | os.PathLike) else type(each).__name__ + suffix

    if isinstance(model, Mapping):
        named = list(model.items())
    elif isinstance(model, list | tuple):
        named = [(name_of(each, f" {i}"), each) for i, each in enumerate(model)]
    else:
        return one(name_of(model), model)
    return sorted((one(*pair) for pair in named), key=lambda found: found.estimated_error)
