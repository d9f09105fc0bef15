"""The one form that every model and file is brought into, and its checks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from shiftgauge.api.classes import GIVE_CLASSES, Classes, distinct, listed, matched, why_relabelled
from shiftgauge.data.names import is_number, key
from shiftgauge.errors import UserError
from shiftgauge.measures.case import LOG_ZERO

MOST_CLASSES, MOST_SCORES = 25_000, 2_000_000_000
CHUNK = 2**18  # scores that are checked at a time
SLACK = 1e-3  # by which rounding can take a probability out of 0 to 1


@dataclass(frozen=True)
class About:
    """What is known of a set of rows, whichever model scores them."""

    name: str  # for messages: "the source", "the target 'week 1'"
    labels: Any = None  # as given; a target's are never kept
    label_names: Sequence[str] | None = None  # of the labels 0, 1 and so on
    folders: bool = False  # whether those are class folders
    row_names: Sequence[Any] | None = None
    groups: Any = None  # a value per row, which cuts a target into several


@dataclass(frozen=True)
class Outputs:
    """A model's scores for a set of rows, as it gave them."""

    about: About
    scores: np.ndarray  # (rows, classes), or (rows, 1) for a binary model
    classes: list[Any] | None = None  # the model's or the columns' own names
    named_columns: bool = False  # whether the names are the columns', whose order is arbitrary
    from_network: bool = False  # so not in per cent, whatever they sum to


def refuse_if_too_large(shape: tuple[int, ...], name: str) -> None:
    if np.prod(shape[1:], dtype=float) > MOST_CLASSES or np.prod(shape, dtype=float) > MOST_SCORES:
        raise UserError(
            f"The scores of {name} have shape {shape}. The limit is {MOST_CLASSES:,} classes and "
            f"{MOST_SCORES:,} scores. Give a row per example, and a random sample of the rows."
        )


class Scores:
    """Checked outputs. They can be very large, so only the rows asked for become logits."""

    def __init__(self, outputs: Outputs) -> None:
        self.about, scores, name = outputs.about, outputs.scores, outputs.about.name
        if not len(scores):
            raise UserError(f"{name.capitalize()} holds no examples.")
        if scores.ndim != 2 or not scores.shape[1] or scores.dtype.kind not in "biuf":
            raise UserError(
                f"The scores of {name} are {scores.dtype} of shape {scores.shape}; expected "
                "numbers of shape (examples, classes), or one column for a binary model."
            )
        refuse_if_too_large(scores.shape, name)
        self.scores, self.count = scores, max(2, scores.shape[1])
        self.one_column, self.from_network = scores.shape[1] == 1, outputs.from_network
        self.order: np.ndarray | None = None  # of the columns, if it is not the classes'
        self.probabilities = False  # set by `checked`, for all sides at once
        self.lowest, self.highest = float(scores.min()), float(scores.max())
        if not np.isfinite([self.lowest, self.highest]).all():
            for start, chunk in self._chunks():
                # Minus infinity is the logarithm of 0, unless a whole row is.
                if (bad := ~np.isfinite(chunk.max(1))).any():
                    raise UserError(
                        f"The scores in row {start + bad.argmax()} of {name} are missing or not "
                        "finite. Check the model's weights and that row's input, or drop the row."
                    )

    def __len__(self) -> int:
        return len(self.scores)

    def _chunks(self) -> Iterator[tuple[int, np.ndarray]]:
        step = max(1, CHUNK // self.count)
        return ((start, self.scores[start : start + step]) for start in range(0, len(self), step))

    def _sample(self) -> np.ndarray:
        return self.scores[:: max(1, len(self) // 2000, self.scores.size // CHUNK)].astype(float)

    def look_like_probabilities(self) -> bool:
        """Whether most rows do. Rounding may have moved their sums, and they may be per cent."""
        sample = self._sample()
        if self.one_column:
            return bool(np.mean(abs(sample - 0.5) <= 0.5 + SLACK) > 0.9)
        sums = np.where(sample.min(1) >= -SLACK, sample.sum(1), np.nan)
        rounding = min(0.9, 0.02 + 0.005 * self.count)  # of each score to two places
        near = (abs(sums - 1) <= rounding) & (sample.max(1) <= 1 + SLACK) | (sums == 0)
        if not self.from_network:
            # Logits can sum to about 100 too, as CLIP's do. But then none of them is near 0.
            whole = np.array_equal(sample, sample.round())
            narrow = 2 + self.count / 10 if whole else 0.5 + self.count / 20
            near |= abs(sums - 100) <= np.where(sample.min(1) < 1, 100 * rounding, narrow)
        return bool(np.mean(near) > 0.5)

    def refuse_if_cut_off(self) -> None:
        """Saved logits hardly ever have 0 as the least score of a row. Top-k probabilities do."""
        if self.from_network or self.one_column or self.lowest != 0:
            return
        zero = self._sample() == 0
        # A class that is always 0 is the base of logits, as in a multinomial regression.
        if zero[:, ~zero.all(0)].any(1).mean() > 0.9:
            raise UserError(
                f"The scores of {self.about.name} look like votes, or like probabilities of which "
                "only the largest were saved. Give all classes' probabilities, summing to 1. If "
                "they are logits, subtract each row's largest."
            )

    def refuse_unless_probabilities(self) -> None:
        top = 100 if not self.one_column and np.median(self._sample().sum(1)) > 50 else 1
        in_range = self.lowest >= -SLACK and self.highest <= top + SLACK
        for start, chunk in self._chunks():
            empty = chunk @ np.ones(chunk.shape[1], np.float32) <= 0
            if not self.one_column and in_range and empty.any():
                raise UserError(
                    f"The probabilities in row {start + empty.argmax()} of {self.about.name} are "
                    "all zero. Score that row again, save more decimal places, or drop it."
                )
            if not in_range and (bad := ((chunk < -SLACK) | (chunk > top + SLACK)).any(1)).any():
                raise UserError(
                    f"The scores are probabilities, but those in row {start + bad.argmax()} of "
                    f"{self.about.name} lie outside 0 to {top}. Give one kind of score throughout."
                )

    def predictions(self) -> np.ndarray:
        if self.one_column:
            found = (self.scores[:, 0] > (0.5 if self.probabilities else 0)).astype(np.intp)
            return found if self.order is None else self.order[found]
        chunks = (c if self.order is None else c[:, self.order] for _, c in self._chunks())
        return np.concatenate([chunk.argmax(1) for chunk in chunks])

    def logits(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        z = self.scores[rows].astype(np.float64)
        if self.one_column:
            z = np.hstack([1 - z if self.probabilities else np.zeros_like(z), z])
        if self.order is not None:
            z = z[:, self.order]
        if self.probabilities:
            return np.log(z.clip(np.exp(LOG_ZERO), None, out=z), out=z)
        if self.lowest == -np.inf:
            z[np.isneginf(z)] = z.min(where=np.isfinite(z), initial=LOG_ZERO + 1) - 1
        return z


def _decide_on_probabilities(sides: list[Scores]) -> None:
    """One reading for all sides, so that rounding on one of them cannot flip it."""
    source, looks = sides[0], [side.look_like_probabilities() for side in sides]
    if source.one_column:
        # Logits near 0 can all lie between 0 and 1, but hardly on every side.
        probabilities = all(looks)
        if not probabilities and min(side.lowest for side in sides) >= 0 and len(source) >= 20:
            raise UserError(
                "The one column of scores is never negative, but exceeds 1. Give the probability "
                "(0 to 1) or the logit of the positive class, or a column for each class."
            )
    else:
        probabilities = bool(np.average(looks, weights=[len(side) for side in sides]) > 0.5)
    for side, look in zip(sides, looks, strict=True):
        if look != looks[0] and min(len(side), len(source)) >= 20:
            first, second = (source, side) if looks[0] else (side, source)
            raise UserError(
                f"The scores of {first.about.name} are probabilities, but those of "
                f"{second.about.name} are not. Give the same kind of score for both."
            )
        side.probabilities = probabilities
        if probabilities:
            side.refuse_unless_probabilities()
        elif len(side) >= 20:
            side.refuse_if_cut_off()


def order_of(names: Sequence[Any], wanted: Sequence[Any], name: str) -> np.ndarray | None:
    """Where each of the `wanted` classes stands among `names`; None if they are in that order."""
    if [*map(key, names)] == [*map(key, wanted)]:
        return None
    if len(names) != len(wanted) or not all(map(Classes(list(names)).has, wanted)):
        odd = sorted({*map(str, names)} ^ {*map(str, wanted)})[:6]
        raise UserError(f"The classes of {name} are not the source's: {odd} are on one side only.")
    return Classes(list(names), by_position=False).places(wanted, "The classes")


def _names(source: Outputs, given: list[Any] | None, count: int) -> list[Any] | None:
    """The class names in the order of the source's scores."""
    own = source.classes
    if given is not None and len(given) != count:
        raise UserError(f"`classes` has {len(given)} names, but the model has {count} classes.")
    if own is not None and len(own) != count:  # such as a backbone's, under a new head
        plain = not source.about.folders and source.about.labels is not None
        if given is None and not (
            plain and all(map(is_number, distinct(source.about.labels, "Labels")[0]))
        ):
            raise UserError(
                f"The model names {len(own)} classes, but has {count} outputs. {GIVE_CLASSES}"
            )
        own = None
    if given is None or own is None or sorted(map(key, own)) != sorted(map(key, given)):
        return own if given is None else given
    if [*map(key, own)] != [*map(key, given)] and not source.named_columns:
        raise UserError(
            f"`classes` is in another order than the model's own names, which begin {own[:5]}. "
            "Leave it out, or correct the names in the model."
        )
    return given


@dataclass(frozen=True)
class Checked:
    """One model on the source and on its targets, with the same classes in the same order."""

    classes: Classes
    labels: np.ndarray  # the source's, as numbers of outputs
    source_error: float
    source: Scores
    targets: list[Scores]
    relabelled: str = ""  # why its classes seem to be in the wrong order, if they do


def checked(
    source: Outputs, targets: Sequence[Outputs], classes: Any = None, alone: bool = True
) -> Checked:
    """A model that has hardly trained can look relabelled by chance. So if it is not `alone`,
    but one of several with the same classes, the caller judges them together."""
    if source.about.labels is None:
        raise UserError("The source needs labels: give the pair (inputs or scores, labels).")
    sides = [Scores(each) for each in (source, *targets)]
    for side in sides[1:]:
        if side.scores.shape[1] != source.scores.shape[1]:
            raise UserError(
                f"The source has scores for {source.scores.shape[1]} classes, but "
                f"{side.about.name} has {side.scores.shape[1]}."
            )
    _decide_on_probabilities(sides)
    names = _names(source, listed(classes), sides[0].count)
    for side, outputs in zip(sides, (source, *targets), strict=True):
        if outputs.named_columns and outputs.classes and names:
            own = source.classes if source.named_columns and source.classes else names
            renamed = sorted(map(key, own)) != sorted(map(key, names))  # by `classes`
            side.order = order_of(outputs.classes, own if renamed else names, side.about.name)
    predictions = sides[0].predictions()
    found, labels = matched(source.about, names, predictions, sides[0].count)
    if (relabelled := why_relabelled(labels, predictions, found)) and alone:
        raise UserError(relabelled)
    error = float(np.mean(predictions != labels))
    return Checked(found, labels, error, sides[0], sides[1:], relabelled)


def refuse_if_most_are_relabelled(messages: Mapping[Any, str]) -> None:
    """`messages` has each model's `Checked.relabelled`."""
    odd = [f"{name}: {message}" for name, message in messages.items() if message]
    if len(odd) > len(messages) / 2:
        raise UserError(odd[0])
