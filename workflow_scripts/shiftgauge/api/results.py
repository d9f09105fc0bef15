"""What `shiftgauge.estimate` returns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from shiftgauge.api.arrays import as_array
from shiftgauge.api.classes import Classes, distinct
from shiftgauge.errors import UserError
from shiftgauge.measures.estimator import labels as labelling
from shiftgauge.measures.estimator.rows import Counts, macro_f1, rescaled, scores_by_class

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Details:
    """What an estimate keeps of its target. Rows are numbered as in the data that was given."""

    classes: Classes
    predictions: np.ndarray  # of all that data, which may hold other targets too
    row_names: Sequence[Any] | None
    rows: np.ndarray  # this target's, ascending
    read: np.ndarray  # those that the estimate read
    chances: np.ndarray  # that each of those is wrong
    counts: Counts
    unlabelled: "Estimate | None" = None  # the estimate before any labels
    labels: Mapping[int, int] = field(default_factory=dict)  # by row


@dataclass(frozen=True)
class Estimate:
    """A model's error on a target, with a 90% interval. Errors run from 0 to 1."""

    model: str
    source_error: float
    estimated_error: float
    low: float
    high: float
    target: str = "target"
    method: str = ""
    known: InitVar[Details | None] = None  # no field, so that `asdict` gives plain values

    def __post_init__(self, known: Details | None) -> None:
        object.__setattr__(self, "known", known)

    @property
    def details(self) -> Details:
        return vars(self)["known"]

    def __str__(self) -> str:
        return (
            f"Estimated error {self.estimated_error:.1%} (90% interval {self.low:.1%} to "
            f"{self.high:.1%}); source error {self.source_error:.1%}.\nFrom {self.method}."
        )

    def by_class(self) -> "pd.DataFrame":
        """Each class's estimated share of the target, precision, recall and F1."""
        import pandas as pd

        index = pd.Index(self.details.classes.names, name="class")
        return pd.DataFrame(scores_by_class(self.details.counts), index)

    @property
    def macro_f1(self) -> float:
        return macro_f1(self.details.counts, len(self.details.rows))

    def rows_to_label(self, count: int = 50, seed: int = 0) -> np.ndarray:
        """Target rows to label, counted from 0. A larger count only adds rows at the end."""
        if not isinstance(count, int | np.integer) or count < 1:
            raise UserError(f"The number of rows to label must be 1 or more, not {count!r}.")
        d = self.details
        chosen = d.read[labelling.spread_evenly(d.chances, seed)]
        if count > len(chosen):
            unread = np.setdiff1d(d.rows, d.read, assume_unique=True)
            chosen = np.r_[chosen, np.random.default_rng(seed).permutation(unread)]
        return chosen[:count]

    def _labelled(self, rows: Any, labels: Any) -> dict[int, int]:
        """The class of each labelled row, earlier ones included."""
        d, rows = self.details, as_array(rows)
        if rows.ndim != 1 or not len(rows) or rows.dtype.kind not in "iu":
            raise UserError("`rows` must be one or more whole row numbers, as from rows_to_label.")
        if not (inside := np.isin(rows, d.rows)).all():
            raise UserError(f"Row {rows[inside.argmin()]} is not in the target. Rows count from 0.")
        found, which = distinct(labels, "The labels")
        if len(which) != len(rows):
            raise UserError(f"There are {len(rows)} rows but {len(which)} labels.")
        known = dict(d.labels)
        for row, label in zip(
            rows.tolist(), d.classes.places(found, "The labels")[which], strict=True
        ):
            if known.setdefault(row, int(label)) != label:
                raise UserError(f"Row {row} has two different labels. Keep one.")
        if not labelling.look_random(d.chances, np.isin(d.read, list(known))):
            raise UserError(
                "The model is far surer, or less sure, of these rows than of the others, so they "
                "are no fair sample. Label those from rows_to_label, or rows drawn at random."
            )
        return known

    def with_labels(self, rows: Any, labels: Any) -> "Estimate":
        """A better estimate, from the true labels of `rows_to_label` or of random target rows."""
        d, known = self.details, self._labelled(rows, labels)
        before = d.unlabelled or self
        errors = int(np.sum(d.predictions[list(known)] != list(known.values())))
        error, low, high = labelling.with_labels(
            (before.estimated_error, before.low, before.high), errors, len(known), len(d.rows)
        )
        counts = rescaled(before.details.counts, error)
        return replace(
            self,
            estimated_error=error,
            low=low,
            high=high,
            method=f"{len(known):,} target labels, and {before.method}",
            known=replace(d, counts=counts, unlabelled=before, labels=known),
        )


class Estimates(list[Estimate]):
    """Several estimates: target by target, and for each the best model first."""

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        rows = [
            {"target": e.target, **asdict(e), "rows": len(e.details.rows), "macro_f1": e.macro_f1}
            for e in self
        ]
        return pd.DataFrame(rows)

    def plot(self, path: str | os.PathLike | None = None) -> "Figure":
        """The estimates and their intervals beside the source error; saved if `path` is given."""
        from shiftgauge.figures.estimates import plot

        return plot(self.table(), path)

    def __str__(self) -> str:
        from tabulate import tabulate

        headings = ["target", "model", "source error", "estimated error", "90% interval"]
        rows = [
            [
                e.target,
                e.model,
                f"{e.source_error:.1%}",
                f"{e.estimated_error:.1%}",
                f"{e.low:.1%} to {e.high:.1%}",
            ]
            for e in self
        ]
        first = 0 if len({e.target for e in self}) > 1 else 1
        table = tabulate(
            [row[first:] for row in rows], headings[first:], "plain", disable_numparse=True
        )
        return "\n".join([table, *dict.fromkeys(f"From {e.method}." for e in self)])
