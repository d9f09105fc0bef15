"""The CSV file in which a person labels a few target rows."""

from pathlib import Path

import numpy as np
import pandas as pd

from shiftgauge.analysis.table import inert
from shiftgauge.api.results import Estimate, Estimates
from shiftgauge.data import table_files
from shiftgauge.data.names import key
from shiftgauge.errors import UserError
from shiftgauge.files import write_bytes


def _names(found: Estimate, rows: list[int]) -> dict[str, list[str]]:
    """The column that tells a person which file or record each row is, if there is one."""
    names = found.details.row_names
    if names is None:
        return {}
    return {"file" if isinstance(names[0], Path) else "name": [inert(str(names[r])) for r in rows]}


def write(found: Estimates, path: Path, count: int) -> None:
    """`count` rows of each target. They are a fair sample for every model."""
    if path.exists():
        raise UserError(f"{path} exists, and may hold labels. Move it, or name another file.")
    best = {each.target: each for each in reversed(found)}
    sheets = []
    for target, each in reversed(best.items()):
        rows = each.rows_to_label(count).tolist()
        named = {"target": inert(target)} if len(best) > 1 else {}
        sheets.append(pd.DataFrame({**named, "row": rows, **_names(each, rows), "label": ""}))
    write_bytes(path, pd.concat(sheets).to_csv(index=False).encode("utf-8-sig"))  # so Excel knows


def _with_sheet(found: Estimate, sheet: pd.DataFrame, path: Path) -> Estimate:
    rows = table_files.numbers(sheet["row"]).astype(int).tolist()
    written = _names(found, rows).get("file") if "file" in sheet else None
    for now, then in zip(written or (), sheet["file"] if written else (), strict=True):
        if Path(now).parts[-1] != Path(str(then).strip().replace("\\", "/")).parts[-1]:
            raise UserError(
                f"{path} labels {then}, but that row is now {now}. Restore the target's files as "
                "they were when it was written."
            )
    return found.with_labels(rows, sheet["label"])


def _by_target(found: Estimates, sheet: pd.DataFrame, path: Path) -> dict[str, pd.DataFrame]:
    """The sheet's rows for each target.

    Groups of one table are told apart by row number, since spreadsheets rewrite their dates.
    """
    rows = {each.target: each.details.rows for each in found}
    every, numbers = np.concatenate(list(rows.values())), table_files.numbers(sheet["row"])
    if len(np.unique(every)) == len(every):
        parts = {target: numbers.isin(own) for target, own in rows.items()}
    else:
        named = sheet[table_files.required(sheet, ["target"], str(path))[0]].map(key)
        parts = {t: (named == key(inert(t))) & numbers.isin(own) for t, own in rows.items()}
    if not (placed := np.any(list(parts.values()), 0)).all():
        raise UserError(
            f"{path} has the row '{sheet['row'][~placed].iloc[0]}', which is in none of the "
            "targets. Give the same targets as when it was written."
        )
    return {target: sheet[own] for target, own in parts.items() if own.any()}


def read(found: Estimates, path: Path) -> Estimates:
    """The estimates with the labels in `path`. Rows that were left blank are passed over."""
    sheet = table_files.read(path)
    row, label = table_files.required(sheet, ["row", "label"], str(path))
    sheet = sheet.rename(columns={row: "row", label: "label"})
    sheet = sheet[sheet["label"].notna() & (sheet["label"].astype(str).str.strip() != "")]
    if not len(sheet):
        raise UserError(f"{path} has no labels yet. Fill in its column 'label'.")
    parts, targets = _by_target(found, sheet, path), [each.target for each in found]
    labelled = [
        _with_sheet(each, parts[each.target], path) if each.target in parts else each
        for each in found
    ]
    return Estimates(sorted(labelled, key=lambda e: (targets.index(e.target), e.estimated_error)))
