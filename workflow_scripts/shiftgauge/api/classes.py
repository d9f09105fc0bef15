"""Matching labels to a model's outputs: by name wherever there are names."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from shiftgauge.api.arrays import as_array
from shiftgauge.data.names import is_number, key
from shiftgauge.errors import UserError, unknown

GIVE_CLASSES = "Give `classes`: the names of all classes, in the order of the model's outputs."


def listed(classes: Any) -> list[Any] | None:
    """Names in the order of the outputs, from a sequence or a mapping in either direction."""
    if classes is None:
        return None
    if isinstance(classes, Mapping):
        for places, names in (
            (classes.keys(), classes.values()),
            (classes.values(), classes.keys()),
        ):
            if {key(place) for place in places} == {str(i) for i in range(len(classes))}:
                by_place = dict(zip(map(key, places), names, strict=True))
                return [by_place[str(i)] for i in range(len(classes))]
        raise UserError(f"A mapping of classes must number them from 0 to {len(classes) - 1}.")
    unordered = isinstance(classes, Set) and not hasattr(classes, "mapping")  # dict keys have one
    if unordered or isinstance(classes, str) or not hasattr(classes, "__iter__"):
        raise UserError(f"`classes` cannot be a {type(classes).__name__}. {GIVE_CLASSES}")
    return classes.tolist() if hasattr(classes, "tolist") else list(classes)


def distinct(labels: Any, what: str) -> tuple[list[Any], np.ndarray]:
    """The different labels, and which of them each row has."""
    values = as_array(labels)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)  # one-hot
    if values.ndim != 1:
        raise UserError(f"{what} have shape {values.shape}. Give one label for each row.")
    if values.dtype.kind in "biuUS":
        found, which = np.unique(values, return_inverse=True)
        return found.tolist(), which
    import pandas as pd

    try:
        which, found = pd.factorize(values, sort=values.dtype.kind == "f")
    except TypeError:
        raise UserError(f"{what} hold lists. Give one label for each row.") from None
    if (which < 0).any():
        raise UserError(f"{what} lack a value in row {which.argmin()}. Fill it in or drop the row.")
    return found.tolist(), which


def _whole(labels: Sequence[Any]) -> bool:
    return all(is_number(label) and not isinstance(label, str | bytes) for label in labels)


@dataclass(frozen=True)
class Classes:
    """The name of each of a model's outputs."""

    names: list[Any]
    by_position: bool = True  # whether a label that is a whole number counts outputs from 0

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, name in enumerate(self.names):
            # ImageNet's names are lists of synonyms, such as "tench, Tinca tinca".
            for each in {key(name), *map(key, str(name).split(", "))}:
                places[each].append(place)
        return dict(places)

    def has(self, label: Any) -> bool:
        return key(label) in self._places

    def _place(self, label: Any, what: str) -> int:
        if not self.has(label):
            error = unknown(f"class among {what.lower()}:", str(label), map(str, self.names))
            raise UserError(f"{error} If the model's classes have other names, give `classes`.")
        places = self._places[key(label)]
        for same in (lambda name: str(name) == str(label), lambda name: key(name) == key(label)):
            if len(places) > 1:
                places = [place for place in places if same(self.names[place])] or places
        if len(places) > 1:
            raise UserError(f"Several classes are named '{label}'. {GIVE_CLASSES}")
        return places[0]

    def places(self, labels: Sequence[Any], what: str) -> np.ndarray:
        """The output that each of these distinct labels stands for."""
        if not (self.by_position and _whole(labels)):
            return np.array([self._place(label, what) for label in labels], int)
        numbers = np.array([int(key(label)) for label in labels])
        if numbers.min() < 0 or numbers.max() >= len(self.names):
            cause = (
                "They seem to count from 1: subtract 1, or give" if numbers.min() == 1 else "Give"
            )
            raise UserError(
                f"{what} run from {numbers.min()} to {numbers.max()}, but the model's classes are "
                f"0 to {len(self.names) - 1}. {cause} `classes`, the label of each output."
            )
        return numbers


def _unnamed(labels: list[Any], count: int, folders: bool) -> Classes:
    """The classes of a model that names none."""
    if folders:
        if len(labels) != count:
            raise UserError(
                f"The source has {len(labels)} class folders, but the model has {count} classes. "
                + GIVE_CLASSES
            )
        if all(map(is_number, labels)) and labels != sorted(labels, key=lambda n: int(key(n))):
            raise UserError(
                f"The class folders sort differently as numbers and as text. {GIVE_CLASSES}"
            )
        return Classes(labels)
    if count == 2 and {*map(key, labels)} == {"-1", "1"}:
        return Classes([-1, 1], by_position=False)
    if any(isinstance(label, float) and not is_number(label) for label in labels):
        raise UserError("The source's labels must be whole class numbers, or class names.")
    if not all(map(is_number, labels)):
        raise UserError(
            f"The source's labels are names, such as '{labels[0]}', but nothing says which output "
            f"is which. {GIVE_CLASSES} For one column of scores, name its class second."
        )
    return Classes(list(range(count)))


def _by_name(found: list[Any], names: list[Any] | None, about: Any) -> list[Any]:
    """Labels that number class folders, or a dataset's classes, as those names."""
    known = about.label_names
    if known and _whole(found) and 0 <= min(found) <= max(found) < len(known):
        named = [known[int(label)] for label in found]
        if about.folders or (names and any(map(Classes(names).has, named))):
            return named
    return found


def numbered(about: Any, classes: Classes, rows: int) -> np.ndarray:
    """A labelled target's labels, as numbers of outputs."""
    what = f"The labels of {about.name}"
    if about.labels is None:
        raise UserError(f"{about.name.capitalize()} needs labels: give (inputs, labels).")
    found, which = distinct(about.labels, what)
    if len(which) != rows:
        raise UserError(f"{what} are {len(which)}, for {rows} examples.")
    return classes.places(_by_name(found, classes.names, about), what)[which]


def matched(
    about: Any, names: list[Any] | None, predictions: np.ndarray, count: int
) -> tuple[Classes, np.ndarray]:
    """A model's `count` classes, and the labels in the source's `About` as numbers of outputs."""
    what = "The source's labels"
    found, which = distinct(about.labels, what)
    if len(which) != len(predictions):
        raise UserError(f"The source has {len(predictions)} examples but labels for {len(which)}.")
    found = _by_name(found, names, about)
    just_numbers = names is not None and [*map(key, names)] == [*map(str, range(count))]
    if names is None or (just_numbers and not all(map(is_number, found))):
        classes = _unnamed(found, count, about.folders)
    elif not (_whole(found) and all(map(is_number, names))):
        classes = Classes(names)
    else:
        classes = Classes(names, by_position=False)
        # With names such as "0", "1", "10", "2", a dataset's labels may be names or positions.
        if not isinstance(names[0], Integral) and 0 <= min(found) <= max(found) < count:
            readings = [classes] * all(map(classes.has, found)) + [Classes(names)]
            classes = min(
                readings, key=lambda c: np.sum(c.places(found, what)[which] != predictions)
            )
    return classes, classes.places(found, what)[which]


def _likeliest_relabelling(labels: np.ndarray, predictions: np.ndarray, count: int) -> np.ndarray:
    """An output for each label, no two the same: the commonest pairs first."""
    pairs, sizes = np.unique(labels * count + predictions, return_counts=True)
    outputs, taken = np.full(count, -1), set()
    for label, output in zip(
        *np.divmod(pairs[np.argsort(-sizes, kind="stable")], count), strict=True
    ):
        if outputs[label] < 0 and output not in taken:
            outputs[label] = output
            taken.add(output)
    return np.where(outputs < 0, np.arange(count), outputs)


def why_relabelled(labels: np.ndarray, predictions: np.ndarray, classes: Classes) -> str:
    """A message if most errors would vanish with the classes relabelled; else "".

    Each half of the rows is relabelled as suits the other half, so that chance gains nothing.
    """
    count, order = len(classes.names), np.argsort(labels, kind="stable")
    relabelled, halves = labels.copy(), (order[::2], order[1::2])
    for own, other in (halves, halves[::-1]):
        relabelled[own] = _likeliest_relabelling(labels[other], predictions[other], count)[
            labels[own]
        ]
    before, after = labels != predictions, relabelled != predictions
    shares = (np.bincount(each, minlength=count) / len(each) for each in (relabelled, predictions))
    by_chance = 1 - np.dot(*shares)  # what a model that ignores its input would get
    clear = before.sum() - after.sum() > 2.5 * np.sqrt(np.sum(before != after))
    if clear and after.mean() < min(before.mean() / 2, 0.8 * by_chance):
        mended = before & ~after
        steps = labels[mended] - relabelled[mended]
        label = np.bincount(labels[mended]).argmax()
        output = np.bincount(relabelled[mended & (labels == label)]).argmax()
        cause = (
            "The labels seem to count from 1: subtract 1."
            if labels.min() > 0 and np.mean(steps == 1) > 0.9
            else f"The classes seem to be in another order. {GIVE_CLASSES}"
        )
        return (
            f"The source error is {before.mean():.0%}, but would be {after.mean():.0%} with the "
            f"classes relabelled: rows of class '{classes.names[label]}' are predicted as "
            f"'{classes.names[output]}'. {cause}"
        )
    return ""
