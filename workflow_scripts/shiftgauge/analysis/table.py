"""A table, and its forms as CSV, Markdown and LaTeX. Text from users stays text in each."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from shiftgauge.files import write_bytes

ATTACHED = ("_low", "_high", "_published")  # shown inside the cell of the column they belong to
LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "ρ": r"$\rho$",
    "τ": r"$\tau$",
    "λ": r"$\lambda$",
    "σ": r"$\sigma$",
    "²": "$^2$",
    "–": "--",
    "Δ": r"$\Delta$",
    "\n": " ",
}
# Shrinks a wide table to the line, in a document that loads graphicx.
FITTED = r"""\providecommand{\resizebox}[3]{#3}
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%s}"""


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
    title: str
    caption: str
    rows: list[dict[str, Any]]

    def ranked(self, column: str) -> "Table":
        """With the highest value of `column` first, and rows without one last."""
        rows = sorted(self.rows, key=lambda row: 2 if pd.isna(row[column]) else -row[column])
        return Table(self.title, self.caption, rows)

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows)

    @property
    def columns(self) -> list[str]:
        names = dict.fromkeys(name for row in self.rows for name in row)
        return [
            n for n in names if not any(n.endswith(e) and n[: -len(e)] in names for e in ATTACHED)
        ]

    @property
    def headings(self) -> list[str]:
        return [_heading(column) for column in self.columns]

    @staticmethod
    def cell(row: dict[str, Any], column: str) -> list[str]:
        """The value, then its interval and the published value where it has them."""
        low, high, published = (row.get(column + end) for end in ATTACHED)
        parts = [_number(row.get(column))]
        parts += [] if pd.isna(low) else [f"[{_number(low)}, {_number(high)}]"]
        return parts + ([] if pd.isna(published) else [f"(paper {published:g})"])

    def write(self, path: Path, study: str, label: str) -> None:
        """Write `path` with the endings .csv, .md and .tex."""
        cells = [[" ".join(self.cell(row, column)) for column in self.columns] for row in self.rows]
        caption = " ".join(
            filter(None, (self.caption, "" if cells else "No rows in this study.", label))
        )

        def layout(escape: Any, style: str) -> str:
            body = [[escape(cell) for cell in row] for row in cells]
            return tabulate(body, [*map(escape, self.headings)], style, disable_numparse=bool(body))

        def latex(text: str) -> str:
            return text.translate(str.maketrans(LATEX))

        body = FITTED % layout(latex, "latex_raw") if cells else ""
        texts = {
            ".csv": self.frame.assign(study=study + " (reduced)" * bool(label))
            .map(inert)
            .to_csv(index=False, float_format="%.6g", lineterminator="\n"),
            ".md": f"# {self.title}\n\n{_markdown(caption)}\n\n{layout(_markdown, 'github')}\n",
            ".tex": "\\begin{table}\n\\centering\\tiny\n"
            f"\\caption{{{latex(f'{self.title}. {caption}')}}}\n{body}\n\\end{{table}}\n",
        }
        for ending, text in texts.items():
            write_bytes(path.with_suffix(ending), text.encode())
