"""From the models and data that a user gave to each model's checked scores."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shiftgauge.api import data as model_data
from shiftgauge.api.columns import Columns
from shiftgauge.api.data import Data
from shiftgauge.api.outputs import Checked, checked, order_of, refuse_if_most_are_relabelled
from shiftgauge.api.runners import Options, has_predict_proba, runner_for
from shiftgauge.api.saved import SCORE_KEYS, SavedReader
from shiftgauge.errors import UserError

# A dict with one of these keys is one set of data. Any other names several.
DATA_KEYS = {*SCORE_KEYS, *model_data.INPUT_KEYS, "input_ids", "labels"}


@dataclass(frozen=True)
class Scored:
    models: list[tuple[str, Checked]]
    targets: list[str]  # their names
    several: bool  # whether a list was asked for, even of one
    data: list[Data]  # the source and each target; none for saved outputs


def _names_several(given: Any) -> bool:
    return isinstance(given, Mapping) and not DATA_KEYS & given.keys()


def _targets(target: Any) -> dict[str, tuple[str, Any]]:
    """By name: what messages call it, and its data."""
    if not _names_several(target):
        return {"target": ("the target", target)}
    if not target:
        raise UserError("The dict of targets is empty.")
    return {str(name): (f"the target '{name}'", each) for name, each in target.items()}


def _in_first_ones_order(name: str, model: Checked, first: Checked) -> Checked:
    """A model with the same rows as the first, and its classes in that one's order."""
    sides, firsts = [model.source, *model.targets], [first.source, *first.targets]
    if model.source.count != first.source.count:
        raise UserError(
            f"{name} has {model.source.count} classes, but the first has {first.source.count}."
        )
    same_rows = [*map(len, sides)] == [*map(len, firsts)]
    if same_rows and not np.array_equal(model.labels, first.labels):
        order = order_of(model.classes.names, first.classes.names, name)
        if order is not None:
            for side in sides:
                side.order = order if side.order is None else side.order[order]
            model = replace(model, classes=first.classes, labels=np.argsort(order)[model.labels])
    for side, other in zip(sides, firsts, strict=False):
        own, theirs = side.about.row_names, other.about.row_names
        if own is not None and theirs is not None and own is not theirs:
            same_rows = same_rows and np.array_equal(own, theirs)
    if not (same_rows and np.array_equal(model.labels, first.labels)):
        raise UserError(
            f"The rows of {name} are not those of the first model. Several models must share "
            "their source and target rows, in one order. Otherwise, estimate each by itself."
        )
    return model


def _together(models: list[tuple[str, Checked]]) -> list[tuple[str, Checked]]:
    if not models:
        raise UserError("No model was given. If you listed files by a pattern, it matched none.")
    return [(name, _in_first_ones_order(name, model, models[0][1])) for name, model in models]


def of_saved(source: Any, target: Any, columns: Columns, classes: Any) -> Scored:
    several = _names_several(source)
    if several and not (isinstance(target, Mapping) and target.keys() == source.keys()):
        raise UserError(
            f"The source names the models {list(source)}. Give the target the same keys."
        )
    alone = str(target) if isinstance(target, str | os.PathLike) else "logits"
    given = (
        [(str(n), source[n], target[n]) for n in source] if several else [(alone, source, target)]
    )
    models = []
    names: list[str] = []
    for name, own_source, own_target in given:
        reader, targets = SavedReader(columns, classes), _targets(own_target)
        if names and targets.keys() != set(names):
            raise UserError(f"{name} has the targets {list(targets)}, but the first model {names}.")
        names, whose = names or list(targets), f" of {name}" * several
        outputs = reader.read(own_source, "the source" + whose, labelled=True)
        each = [reader.read(targets[key][1], targets[key][0] + whose) for key in names]
        models.append((name, checked(outputs, each, classes)))
    return Scored(_together(models), names, several or _names_several(target), [])


def _named(model: Any, checkpoints: Any, options: Options) -> list[tuple[str, Any, Options]]:
    def name_of(each: Any, suffix: str = "") -> str:
        return str(each) if isinstance(each, str | os.PathLike) else type(each).__name__ + suffix

    if checkpoints is not None:
        if isinstance(checkpoints, str | os.PathLike) or not isinstance(checkpoints, Iterable):
            raise UserError("`checkpoints` must be a list of files.")
        if isinstance(model, str | os.PathLike) or has_predict_proba(model):
            raise UserError(
                "With `checkpoints`, the model must be the torch module to load them into."
            )
        return [(str(path), model, replace(options, weights=path)) for path in checkpoints]
    if isinstance(model, Mapping):
        return [(str(name), each, options) for name, each in model.items()]
    if isinstance(model, list | tuple):
        return [(name_of(each, f" {i}"), each, options) for i, each in enumerate(model)]
    return [(name_of(model), model, options)]


def of_models(
    model: Any,
    source: Any,
    target: Any,
    columns: Columns,
    classes: Any,
    options: Options,
    checkpoints: Any,
) -> Scored:
    named, targets = _named(model, checkpoints, options), _targets(target)
    data = [model_data.read(source, "the source", columns, labelled=True)]
    data += [model_data.read(each, name, columns) for name, each in targets.values()]
    if len(named) > 1 and not all(has_predict_proba(each) for _, each, _ in named):
        from shiftgauge.api.batches import repeatable

        data = [replace(each, inputs=repeatable(each.inputs)) for each in data]
    models = []
    for name, each, own in named:
        runner = runner_for(each, own)
        outputs = [runner.outputs(side) for side in data]
        try:
            models.append((name, checked(outputs[0], outputs[1:], classes, checkpoints is None)))
        except UserError as error:
            raise UserError(f"{name}: {error}" if len(named) > 1 else str(error)) from None
    refuse_if_most_are_relabelled({name: each.relabelled for name, each in models})
    lists = checkpoints is not None or isinstance(model, Mapping | list | tuple)
    return Scored(_together(models), list(targets), lists or _names_several(target), data)
