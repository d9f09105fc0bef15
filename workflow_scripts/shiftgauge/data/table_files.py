"""Tables as people save them: CSV, Parquet and data frames."""

import csv
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shiftgauge.data.names import key
from shiftgauge.errors import UserError, unknown

if TYPE_CHECKING:
    import pandas as pd

TEXT, PARQUET = (".csv", ".tsv", ".txt"), (".parquet", ".pq")
HEAD_BYTES = 2**18


def is_table(data: Any) -> bool:
    if isinstance(data, str | os.PathLike):
        return Path(data).suffix.lower() in (*TEXT, *PARQUET)
    return type(data).__name__ in ("DataFrame", "Table") and hasattr(data, "columns")


def _layout(lines: list[str]) -> tuple[str, int]:
    """The separator, and how many lines of title stand above the header."""

    def layout(separator: str) -> tuple[float, int, int]:
        rows = list(csv.reader(lines, delimiter=separator))
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        widths = Counter(len(row) for row, cells in zip(rows, filled, strict=True) if cells)
        width = max(widths, key=lambda each: (widths[each], each))
        header = next((i for i, row in enumerate(rows) if len(row) >= width and filled[i] > 1), 0)
        return (width > 1) * widths[width] / widths.total(), width, header

    layouts = {separator: layout(separator) for separator in "\t;|,"}
    best = max(layouts, key=lambda separator: layouts[separator][0])
    _, width, header = layouts[best]
    return (best, header) if width > 1 else (";", 0)  # one column may have decimal commas


def _read_text(path: Path) -> "pd.DataFrame":
    import pandas as pd
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        head = from_bytes(file.read(HEAD_BYTES), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if head is None or not str(head).strip():
        raise ValueError("it is empty, or not text")
    separator, title = _layout(str(head).splitlines()[:50])
    return pd.read_csv(
        path,
        sep=separator,
        skiprows=title,
        encoding=head.encoding,
        skipinitialspace=True,
        keep_default_na=False,  # a class may be called "None" or "NA"
        na_values=[""],
        low_memory=False,
    )


def read(data: Any) -> "pd.DataFrame":
    """A file, or a pandas, Arrow or Polars table. A file loses its empty rows."""
    import pandas as pd

    if not isinstance(data, str | os.PathLike):
        return data if isinstance(data, pd.DataFrame) else data.to_pandas()
    if not (path := Path(data).expanduser()).exists():
        raise UserError(f"There is no file {path}.")
    try:
        if path.suffix.lower() in PARQUET:
            return pd.read_parquet(path)
        frame = _read_text(path)
    except (OSError, ValueError, csv.Error) as error:
        raise UserError(f"Cannot read the table {path}: {str(error).strip()}") from error
    frame = frame.rename(columns=str.strip).dropna(how="all").reset_index(drop=True)
    return frame.drop(
        columns=[c for c in frame if c.startswith("Unnamed: ") and frame[c].isna().all()]
    )


def find(frame: "pd.DataFrame", names: Iterable[Any]) -> list[Any]:
    """The columns of these names, whatever their case. None for one that is absent."""
    exact, by_key = set(frame.columns), {key(column): column for column in frame.columns}
    return [name if name in exact else by_key.get(key(name)) for name in names]


def required(frame: "pd.DataFrame", names: Iterable[Any], where: str) -> list[Any]:
    names = list(names)
    for name, column in zip(names, found := find(frame, names), strict=True):
        if column is None:
            raise unknown(f"column of {where}:", str(name), map(str, frame.columns))
    return found


def numbers(column: "pd.Series") -> "pd.Series":
    """As floats, also from text with a decimal comma or a per cent sign. NaN for other text."""
    import pandas as pd

    if not pd.api.types.is_numeric_dtype(column):
        text = column.astype(str).str.strip().str.replace(",", ".").str.replace("−", "-")
        column = pd.to_numeric(text.str.rstrip("% \xa0"), errors="coerce")
        column = column / text.str.endswith("%").map({True: 100, False: 1})
    return column if column.dtype == "float32" else column.astype(float)
