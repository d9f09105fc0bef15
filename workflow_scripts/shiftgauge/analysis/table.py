"""A table, and its forms as CSV, Markdown and LaTeX. Text from users stays text in each."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from shiftgauge.analysis import latex
from shiftgauge.analysis.layout import is_reduced
from shiftgauge.files import write_bytes

# Columns with these endings belong to the cell of the column that they extend.
ATTACHED = ("_low", "_high", "_published", "_note")


def _number(value: Any) -> str:
    if pd.isna(value):
        return "–"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def _heading(column: str) -> str:
    words = {"rho": "ρ", "r2": "R²", "tau": "τ", "lambda": "λ", "sigma": "σ"}
    return " ".join(words.get(word, word) for word in column.split("_"))


def _markdown(text: str) -> str:
    # An underscore inside a word is plain text already.
    return re.sub(r"([\\`*<>&|$~]|\](?=\()|(?<!\w)_|_(?!\w))", r"\\\1", text).replace("\n", " ")


def inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value


@dataclass
class Table:
    """The CSV file has every row and column. The other forms show what the last fields say."""

    title: str
    caption: str
    rows: list[dict[str, Any]]
    hidden: list[str] = field(default_factory=list)  # columns
    first_rows: int | None = None  # only this many are shown
    bold: dict[str, float] = field(default_factory=dict)  # a column's best value
    own_mark: str = "(yours)"  # after the measure, in a row whose `own` is true
    latex_label: str = ""

    def ranked(self, column: str) -> "Table":
        """With the highest value of `column` first, and rows without one last."""
        rows = sorted(self.rows, key=lambda row: 2 if pd.isna(row[column]) else -row[column])
        return replace(self, rows=rows)

    def without_empty_columns(self) -> "Table":
        def blank(value: Any) -> bool:
            return pd.isna(value) or value == ""

        empty = [c for c in self.columns if all(blank(row.get(c)) for row in self.shown_rows)]
        return replace(self, hidden=[*self.hidden, *empty])

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)

    @property
    def shown_rows(self) -> list[dict[str, Any]]:
        return self.rows[: self.first_rows]

    @property
    def columns(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        attached = {name + ending for name in names for ending in ATTACHED}
        return [name for name in names if name not in {*attached, *self.hidden, "own"}]

    @property
    def headings(self) -> list[str]:
        return [_heading(column) for column in self.columns]

    @property
    def full_caption(self) -> str:
        """With the reasons for which intervals are missing."""
        columns = self.columns
        notes = {row.get(f"{column}_note") for row in self.shown_rows for column in columns}
        reasons = "; or ".join(sorted(note for note in notes if note))
        return self.caption + (f" Where an interval is missing: {reasons}." if reasons else "")

    def cell(self, row: dict[str, Any], column: str) -> list[str]:
        """The value, then its interval, the published value and the user's mark, if it has them."""
        low, high, published = (row.get(column + end) for end in ("_low", "_high", "_published"))
        parts = [_number(row.get(column))]
        if not pd.isna(low):
            parts.append(f"[{_number(low)}, {_number(high)}]")
        if not pd.isna(published):
            parts.append(f"(paper {published:g})")
        if column == "measure" and row.get("own"):
            parts.append(self.own_mark)
        return parts

    def is_bold(self, row: dict[str, Any], column: str) -> bool:
        return column in self.bold and _number(row[column]) == _number(self.bold[column])

    def _cells(self, escape: Callable[[str], str], bold: str) -> list[list[str]]:
        def text(row: dict[str, Any], column: str) -> str:
            value, *rest = map(escape, self.cell(row, column))
            return " ".join([bold % value if self.is_bold(row, column) else value, *rest])

        columns = self.columns
        return [[text(row, column) for column in columns] for row in self.shown_rows]

    def write(self, path: Path, study: str, label: str) -> None:
        """Write `path` with the endings .csv, .md and .tex. `label` describes the study."""
        sentences = (self.full_caption, "" if self.rows else "No rows in this study.", label)
        caption = " ".join(filter(None, sentences))
        frame = self.frame.assign(study=f"{study} (reduced)" if is_reduced(label) else study)
        markdown = tabulate(
            self._cells(_markdown, "**%s**"),
            [*map(_markdown, self.headings)],
            "github",
            disable_numparse=bool(self.rows),
        )
        texts = {
            ".csv": frame.map(inert).to_csv(index=False, float_format="%.6g", lineterminator="\n"),
            ".md": f"# {self.title}\n\n{_markdown(caption)}\n\n{markdown}\n",
            ".tex": latex.table(
                latex.escape(f"{self.title}. {caption}"),
                [*map(latex.escape, self.headings)],
                self._cells(latex.escape, r"\textbf{%s}"),
                self.latex_label,
            ),
        }
        for ending, text in texts.items():
            write_bytes(path.with_suffix(ending), text.encode())
