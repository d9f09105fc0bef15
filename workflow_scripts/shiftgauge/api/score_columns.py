"""Telling a table's scores from its other columns. Where that is unclear, the caller is asked."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from shiftgauge.data import table_files
from shiftgauge.data.names import is_number, key
from shiftgauge.errors import UserError

ROWS = 2000  # that are looked at to choose the columns


class Chosen(NamedTuple):
    columns: list[Any]
    classes: list[Any] | None  # what their names say


def _holds_lists(column: Any) -> bool:
    return isinstance(next(iter(column)), list | np.ndarray)


def _numeric(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows from all over the table, in the columns that hold mostly numbers."""
    sample = frame.iloc[:: max(1, len(frame) // ROWS)]
    found = {
        name: table_files.numbers(sample[name])
        for name in sample
        if sample[name].dtype.kind not in "mM"
    }
    return pd.DataFrame(
        {name: column for name, column in found.items() if column.notna().mean() > 0.5}
    )


def _affixes(column: Any, label: Any) -> Iterator[tuple[str, str]]:
    """What stands before and after a class in a column's name, as "p_" and "" in "p_cat"."""
    edge = r"[0-9]" if is_number(label) else r"[^\W_]"
    name = key(column)
    for found in re.finditer(f"(?<!{edge}){re.escape(key(label))}(?!{edge})", name):
        yield name[: found.start()], name[found.end() :]


def _named_sets(columns: Sequence[Any], labels: Sequence[Any]) -> Iterator[Chosen]:
    """Each set of columns that are named alike, and have one for every label."""
    numbered = all(map(is_number, labels))
    for before, after in dict.fromkeys(
        a for c in columns for label in labels[:1] for a in _affixes(c, label)
    ):
        pattern = re.compile(f"{re.escape(before)}(.+){re.escape(after)}")
        names = {c: found[1] for c in columns if (found := pattern.fullmatch(key(c)))}
        names = {c: name for c, name in names.items() if is_number(name) or not numbered}
        spelt = {key(label): label for label in labels}
        if not (before or after or numbered):
            names = {c: name for c, name in names.items() if name in spelt}
        if len(names) > 1 and spelt.keys() <= set(map(key, names.values())):
            classes = [int(key(n)) if numbered else spelt.get(key(n), n) for n in names.values()]
            yield Chosen(list(names), classes)


def _one_column(column: Any, labels: Sequence[Any]) -> Chosen:
    """A binary model. The column's name may say which class it is the score of."""
    named = [label for label in labels if any(_affixes(column, label))]
    negated = re.search(r"(^|[\W_])(not|non|no)[\W_]", key(column))
    if len(labels) == 2 and len(named) == 1 and not negated:
        return Chosen([column], [*(label for label in labels if label != named[0]), *named])
    return Chosen([column], None)


def _plain(columns: list[Any], labels: Sequence[Any]) -> Chosen:
    if len(columns) == 1:
        return _one_column(columns[0], labels)
    # If a label has no column, the others still show how the columns are named.
    sets = (each for label in labels[:5] for each in _named_sets(columns, [label]))
    unnamed = Chosen(columns, None if all(map(is_number, columns)) else columns)
    return next((each for each in sets if len(each.columns) == len(columns)), unnamed)


def choose(frame: pd.DataFrame, labels: Sequence[Any], given: Any, where: str) -> Chosen:
    """The score columns of a table without its label column. `labels` are the known classes."""
    if given is not None:
        columns = table_files.required(frame, [given] if isinstance(given, str) else given, where)
        sets = list(_named_sets(columns, labels))
        return next((s for s in sets if len(s.columns) == len(columns)), _plain(columns, labels))
    lists = [c for c in frame if _holds_lists(frame[c])]
    if len(lists) == 1:
        return Chosen(lists, None)
    numeric = _numeric(frame.drop(columns=lists))
    fractional = [c for c in numeric if (numeric[c].dropna() % 1 != 0).any()]
    shares = [c for c in fractional if numeric[c].dropna().between(0, 1).mean() > 0.9]

    def sum_to_one(columns: list[Any]) -> bool:
        total = numeric[columns].sum(axis=1).median()
        return len(columns) > 1 and min(abs(total - 1), abs(total / 100 - 1)) < 0.02

    sets = list(_named_sets(list(numeric), labels))
    if len(summing := [each for each in sets if sum_to_one(each.columns)]) == 1:
        return summing[0]
    if len(sets) == 1 and set(fractional) <= set(sets[0].columns):
        return sets[0]
    if sum_to_one(shares):  # also where the source lacks a class that has a column
        return _plain(shares, labels)
    spreads = numeric[fractional].std().fillna(1)
    alike = fractional and not shares and spreads.max() <= 5 * spreads.min()
    if not lists and not sets and (len(fractional) == 1 or alike):
        return _plain(fractional, labels)
    raise UserError(
        f"Cannot tell which columns of {where} hold the scores. Set `scores` to them, one per "
        f"class or one for a binary model. The numeric ones are {[*map(str, numeric)][:20]}."
    )


def values(frame: pd.DataFrame, columns: list[Any]) -> np.ndarray:
    first = frame[columns[0]]
    if _holds_lists(first):
        return first.to_numpy()
    scores = frame[columns]
    if not all(dtype in ("float32", "float64") for dtype in scores.dtypes):
        scores = scores.apply(table_files.numbers)
    return scores.to_numpy()


def row_names(frame: pd.DataFrame, used: Sequence[Any]) -> Any:
    """A named index, or one of the first other columns, if it tells the rows apart."""
    others = [frame[c] for c in frame.columns.difference(used, sort=False)[:3]]
    for column in others if frame.index.name is None else [frame.index, *others]:
        if column.dtype.kind != "f" and not _holds_lists(column) and column.is_unique:
            return column.to_numpy()
    return None
