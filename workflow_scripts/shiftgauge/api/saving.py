"""`shiftgauge.save_outputs`, and reading its files back."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shiftgauge.api import arrays
from shiftgauge.api import data as model_data
from shiftgauge.api.classes import listed, numbered
from shiftgauge.api.columns import Columns
from shiftgauge.api.outputs import About, Outputs, checked
from shiftgauge.api.runners import Options, has_predict_proba, runner_for
from shiftgauge.api.runners.reservoir import Reservoir
from shiftgauge.api.saved import SavedReader
from shiftgauge.errors import UserError
from shiftgauge.files import atomic

SOURCE = "source_"  # the start of its arrays' names. Those of a target T start with "T__"


class Side(NamedTuple):
    logits: np.ndarray
    labels: np.ndarray  # numbers of outputs
    features: np.ndarray | None


class ModelOutputs(NamedTuple):
    source: Side
    targets: dict[str, Side]
    relabelled: str


def _sides(outputs: list[Outputs], features: list[Any], classes: Any) -> tuple[list[Side], str]:
    """The source comes first. Also gives `Checked.relabelled`."""
    found = checked(outputs[0], outputs[1:], classes, alone=False)
    labels = [found.labels] + [numbered(t.about, found.classes, len(t)) for t in found.targets]
    logits = [each.logits().astype(np.float32) for each in (found.source, *found.targets)]
    return list(map(Side, logits, labels, features)), found.relabelled


def _with_features(runner: Any, data: model_data.Data) -> tuple[Outputs, np.ndarray]:
    every_row = Reservoir(sys.maxsize, 0, only="features")
    outputs = runner.outputs(data, every_row)
    if "features" in runner.lacks:
        raise UserError(f"Cannot save features: {runner.lacks['features']}.")
    order, kept = every_row.finish(every_row.seen)
    return outputs, kept["features"][np.argsort(order)]


def save_outputs(
    path: str | os.PathLike,
    model: Any,
    source: Any,
    targets: Mapping[str, Any],
    *,
    features: bool | str = False,
    classes: Any = None,
    transform: Callable[..., Any] | str | None = None,
    label: str | None = None,
    scores: Iterable[str] | str | None = None,
    device: Any = None,
    batch_size: int | None = None,
) -> None:
    """Write one model's file for a study of saved outputs. See docs/studies.md.

    The model and the data are as for `estimate`, but `targets`, by name, need labels too: a study
    scores its measures against them. `features` is True for the last layer's input, or a layer.
    """
    if (file := Path(path).expanduser()).suffix != ".npz":
        raise UserError(f"The name of {file} must end in .npz.")
    if not isinstance(targets, Mapping) or not targets:
        raise UserError('Give the targets as a dict by name, such as {"sketches": (x, y)}.')
    if features and (model is None or has_predict_proba(model)):
        raise UserError("Only a torch model has features to save.")
    given = {"the source": source} | {f"the target '{name}'": t for name, t in targets.items()}
    columns, kept = Columns(label, scores), [None] * len(given)
    if model is None:
        reader = SavedReader(columns, classes)
        outputs = [reader.read(data, name, labelled=True) for name, data in given.items()]
    else:
        layer = features if isinstance(features, str) else None
        runner = runner_for(model, Options(transform, device, batch_size, layer))
        read = [model_data.read(data, name, columns, labelled=True) for name, data in given.items()]
        if features:
            outputs, kept = map(list, zip(*(_with_features(runner, d) for d in read), strict=True))
        else:
            outputs = list(map(runner.outputs, read))
    saved: dict[str, Any] = {}
    starts = [SOURCE, *(f"{name}__" for name in targets)]
    for start, side in zip(starts, _sides(outputs, kept, classes)[0], strict=True):
        saved |= {start + kind: a for kind, a in side._asdict().items() if a is not None}
    with atomic(file) as temporary:
        np.savez(temporary, **saved)


def _features(path: Path, name: str, rows: int) -> np.ndarray:
    found = arrays.read(path, name)
    if found.ndim != 2 or len(found) != rows or found.dtype.kind not in "iuf":
        raise UserError(f"'{name}' has shape {found.shape}; expected numbers in {rows} rows.")
    if not np.isfinite(found).all():
        raise UserError(f"'{name}' holds values that are not finite.")
    return found.astype(np.float32)


def read_outputs(path: Path) -> ModelOutputs:
    """Checked as `estimate` checks its data."""
    names = arrays.names_in(path)
    targets = sorted({name.rpartition("__")[0] for name in names} - {""})
    if not targets:
        raise UserError(f"{path} has no target: no array like 'sketches__logits', only {names}.")
    starts = {"the source": SOURCE} | {f"the target '{name}'": f"{name}__" for name in targets}
    outputs = []
    for name, start in starts.items():
        scores, labels = (arrays.read(path, start + kind) for kind in ("logits", "labels"))
        outputs.append(
            Outputs(About(name, labels), scores[:, None] if scores.ndim == 1 else scores)
        )
    classes = listed(arrays.read(path, "classes")) if "classes" in names else None
    try:
        features: list[Any] = [None] * len(starts)
        if all(start + "features" in names for start in starts.values()):
            pairs = zip(starts.values(), outputs, strict=True)
            features = [_features(path, s + "features", len(o.scores)) for s, o in pairs]
            if len({each.shape[1] for each in features}) > 1:
                raise UserError("Its features must have one width on all sides.")
        (source, *sides), relabelled = _sides(outputs, features, classes)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    return ModelOutputs(source, dict(zip(targets, sides, strict=True)), relabelled)
