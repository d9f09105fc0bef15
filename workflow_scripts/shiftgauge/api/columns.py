"""The columns of a table that the caller named."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from shiftgauge.api.outputs import About
from shiftgauge.data.table_files import find
from shiftgauge.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

LABEL_COLUMNS = ("label", "labels", "y_true")


@dataclass(frozen=True)
class Columns:
    """The columns that the caller named."""

    label: str | None = None
    scores: Any = None
    by: Any = None  # a column, or a value for each row


def divided(
    frame: "pd.DataFrame", name: str, columns: Columns, labelled: bool
) -> tuple["pd.DataFrame", About]:
    """The table without its labels, and what it says about its rows."""
    if not frame.columns.is_unique:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise UserError(f"{name.capitalize()} has two columns named '{twice}'. Rename one.")
    wanted = LABEL_COLUMNS if columns.label is None else [columns.label]
    label = next((column for column in find(frame, wanted) if column is not None), None)
    if labelled and label is None:
        raise UserError(
            f"{name.capitalize()} has no column '{wanted[0]}'. Set `label` to the one with the "
            f"labels, out of {[*map(str, frame.columns)][:20]}."
        )
    labels = frame[label] if labelled else None
    return frame if label is None else frame.drop(columns=label), About(name, labels)
