"""`shiftgauge.estimate`."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from shiftgauge.api import scoring
from shiftgauge.api.arrays import as_array
from shiftgauge.api.columns import Columns
from shiftgauge.api.results import Details, Estimate, Estimates
from shiftgauge.api.runners import Options
from shiftgauge.api.scoring import Scored
from shiftgauge.errors import Missing, UserError
from shiftgauge.measures.estimator.evidence import Source
from shiftgauge.measures.estimator.pipeline import Pool, rows_to_read

if TYPE_CHECKING:
    from shiftgauge.api.second_opinion import SecondOpinion

MOST_GROUPS = 1000


class Target(NamedTuple):
    name: str
    given: int  # which of the given targets it is, or is a group of
    rows: np.ndarray


def _groups(values: Any, count: int) -> Iterator[tuple[str, np.ndarray]]:
    """Numbers and dates in ascending order, and text in order of first appearance."""
    import pandas as pd

    if as_array(values).shape != (count,):
        raise UserError(f"`by` must name a column, or give a value for each of the {count} rows.")
    column = pd.Series(values).reset_index(drop=True)
    which, names = pd.factorize(column, sort=column.dtype.kind != "O", use_na_sentinel=False)
    if len(names) > MOST_GROUPS:
        raise UserError(
            f"`by` makes {len(names):,} groups; the limit is {MOST_GROUPS:,}. Use a coarser one."
        )
    rows = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    for name, own in zip(names, rows, strict=True):
        yield (
            "(none)" if pd.isna(name) else str(name).removesuffix(" 00:00:00").removesuffix(".0"),
            own,
        )


def _targets(scored: Scored, by: Any) -> Iterator[Target]:
    for given, scores in enumerate(scored.models[0][1].targets):
        name, values = scored.targets[given], scores.about.groups if isinstance(by, str) else by
        if by is None:
            yield Target(name, given, np.arange(len(scores)))
        elif values is None:
            raise UserError(f"`by` names a column, but {scores.about.name} is no table.")
        else:
            prefix = f"{name}: " * (len(scored.targets) > 1)
            yield from (
                Target(prefix + group, given, rows) for group, rows in _groups(values, len(scores))
            )


def _second_opinion(
    scored: Scored, rows: np.ndarray, reference: Any, device: Any
) -> "tuple[SecondOpinion | None, str]":
    """The probe if there is one, and the words that say so, or why there is none."""
    if reference is None or not (scored.data and all(side.image for side in scored.data)):
        return None, ""
    from shiftgauge.api.second_opinion import SecondOpinion

    first = scored.models[0][1]
    try:
        found = SecondOpinion(
            reference, scored.data[0], rows, first.labels, first.source.count, device
        )
    except Missing as missing:
        return None, f", since {missing}"
    return found, f"a linear probe on {found.name}"


def _method(models: int, probe: bool, words: str) -> str:
    opinions = [
        "the predictions of the other " + ("model" if models == 2 else f"{models - 1} models")
    ]
    opinions = opinions * (models > 1) + [words] * probe
    used = ", with a second opinion from " + " and ".join(opinions) if opinions else " alone"
    return f"the model's outputs{used}{'' if probe else words}"


def _estimates(scored: Scored, by: Any, reference: Any, device: Any) -> Iterator[Estimate]:
    targets, models = list(_targets(scored, by)), [model for _, model in scored.models]
    classes = models[0].source.count
    rows = rows_to_read(len(models[0].source), classes)
    sources = [Source(m.source.logits(rows), m.labels[rows], m.source_error) for m in models]
    predictions = [[target.predictions() for target in m.targets] for m in models]
    opinion, words = _second_opinion(scored, rows, reference, device)
    method = _method(len(models), bool(opinion), words)
    for name, given, own_rows in targets:
        read = own_rows[rows_to_read(len(own_rows), classes)]
        readings = [
            s.read(m.targets[given].logits(read)) for s, m in zip(sources, models, strict=True)
        ]
        pool = Pool(
            sources, readings, opinion.on(scored.data[1 + given], read) if opinion else None
        )
        if not scored.data and (odd := pool.on_other_rows()):
            raise UserError(
                f"{scored.models[odd][0]} and {scored.models[0][0]} agree on the source, but only "
                "by chance on the target. Save their target rows in one order, without shuffling."
            )
        found = []
        for i, (model_name, model) in enumerate(scored.models):
            error, low, high = (float(each[i]) for each in pool.found[:3])
            row_names = model.targets[given].about.row_names
            details = Details(
                model.classes,
                predictions[i][given],
                row_names,
                own_rows,
                read,
                *pool.by_row(i, error),
            )
            found.append(
                Estimate(model_name, model.source_error, error, low, high, name, method, details)
            )
        yield from sorted(found, key=lambda each: each.estimated_error)


def estimate(
    model: Any,
    source: Any,
    target: Any,
    *,
    reference: str | os.PathLike | None = "auto",
    classes: Any = None,
    transform: Callable[..., Any] | str | None = None,
    checkpoints: Iterable[str | os.PathLike] | None = None,
    label: str | None = None,
    scores: Iterable[str] | str | None = None,
    by: Any = None,
    device: Any = None,
    batch_size: int | None = None,
) -> Any:
    """Estimate a classifier's error on an unlabelled `target`, from held-out `source` data.

    Returns an `Estimate`; or a list of them, `Estimates`, for several models or targets.

    - `model`: one model, a list or dict of them, or None if the data are saved outputs.
    - `target`: data, or a dict of targets by name. `by` cuts a target into groups.
    - `reference`: the encoder for a second opinion on images, or None to do without.
    - `classes`: the name of each output, where the model or the columns do not give it.
    - `transform`: from an image or texts to the model's input; "timm" for timm's own.
    - `checkpoints`: files of weights, each to be loaded into a copy of `model`.
    - `label`, `scores`: the columns of a table.

    See docs/your-model.md.
    """
    if not isinstance(reference, str | os.PathLike | None):
        raise UserError(
            "`reference` must be an encoder's name or folder, or None. To use another model as a "
            "second opinion, give a list of models."
        )
    columns = Columns(label, scores, by)
    if model is None:
        scored = scoring.of_saved(source, target, columns, classes)
    else:
        options = Options(transform, device, batch_size, by=by)
        scored = scoring.of_models(model, source, target, columns, classes, options, checkpoints)
    found = Estimates(_estimates(scored, by, reference, device))
    return found if scored.several or by is not None else found[0]
