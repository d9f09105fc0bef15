"""A CSV or Parquet file with a row per example: a text or features, a label and an environment."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from shiftgauge.data import table_files
from shiftgauge.data.catalogue import require_shared_class
from shiftgauge.data.datasets import Dataset, Environment
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.kinds.base import Condition, Kind, Opened, Shape
from shiftgauge.data.names import key
from shiftgauge.errors import UserError

MOST_ENVIRONMENTS, MOST_CLASSES, MOST_CATEGORIES = 200, 5000, 500
NO_NUMBER = ("", "?", "na", "n/a", "#n/a", "nan", "null", "none", "-")  # how people mark a gap
THOUSANDS = r"-?[1-9]\d{0,2}(,\d{3})+"
DECIMAL_COMMA = r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))"
WITH_UNIT = r"[^\w\s]{0,2} ?\d[\d.,' \xa0]*\D{0,6}"


class Examples(NamedTuple):
    inputs: np.ndarray
    labels: np.ndarray
    classes: list[str]
    rows: dict[str, np.ndarray]  # of each environment


def _categories(column: pd.Series, most: int, where: Path) -> tuple[np.ndarray, list[str]]:
    """Each row's number, and the names in sorted order. Case and spaces tell none apart."""
    codes, found = pd.factorize(column)
    spelt = {key(name): str(name).strip().removesuffix(".0") for name in found[::-1]}
    if len(spelt) > most:
        raise UserError(
            f"The column '{column.name}' of {where} has {len(spelt):,} different values; the limit "
            f"is {most:,}. If it is an identifier or free text, name the dataset's `features`, or "
            "its `text`."
        )
    places = {name: place for place, name in enumerate(sorted(spelt))}
    numbers = np.array([*(places[key(name)] for name in found), -1])[codes]  # -1 where it is empty
    return numbers, [spelt[name] for name in places]


def _filled(column: pd.Series, where: Path) -> pd.Series:
    if (empty := column.isna() | (column.astype(str).str.strip() == "")).any():
        raise UserError(
            f"Row {empty.argmax()} of {where} has no '{column.name}'. Fill it in or drop the row."
        )
    return column


def _refuse_unclear_numbers(columns: pd.DataFrame, where: Path) -> None:
    """Thousands marks would be read as decimals, and numbers with units as categories."""
    written = {
        name: column.dropna().astype(str).str.strip()
        for name, column in columns.items()
        if column.dtype.kind == "O"
    }
    decimal_commas = any(cells.str.fullmatch(DECIMAL_COMMA).any() for cells in written.values())
    for name, column in columns.items():
        if name in written:
            cells = written[name]
            odd = cells[cells.str.fullmatch(WITH_UNIT) & table_files.numbers(cells).isna()]
            if odd.nunique() <= 20:  # as few as that are categories, such as "4K" or "1st"
                odd = cells[cells.str.fullmatch(THOUSANDS) & (not decimal_commas)]
        else:  # beside decimal commas, a point marks thousands
            odd = column[column % 1 > 0] if decimal_commas and column.dtype.kind == "f" else []
        if len(odd):
            raise UserError(
                f"The column '{name}' of {where} holds '{odd.iloc[0]}' in row {odd.index[0]}. Save "
                "plain numbers with a decimal point, without units or marks between thousands."
            )


def _feature(column: pd.Series, where: Path) -> np.ndarray:
    """One column of numbers, with NaN for gaps; or a column of 0 and 1 for each category."""
    if column.dtype.kind in "mM":
        raise UserError(f"'{column.name}' of {where} holds times. Leave it out of `features`.")
    numbers = table_files.numbers(column).to_numpy(float)
    words = column[np.isnan(numbers)].dropna()
    words = words[~words.astype(str).str.strip().str.lower().isin(NO_NUMBER)]
    if len(words) > np.sum(~np.isnan(numbers)) / 10:
        codes, names = _categories(column, MOST_CATEGORIES, where)
        return codes[:, None] == np.arange(len(names))
    if len(words) or np.isinf(numbers).any():
        row = words.index[0] if len(words) else np.isinf(numbers).argmax()
        raise UserError(
            f"The column '{column.name}' of {where} holds numbers, but '{column[row]}' in row "
            f"{row}. Correct that cell, or leave it empty."
        )
    return numbers[:, None]


@lru_cache(maxsize=4)
def _read(described: str, modified: int) -> Examples:
    dataset = Dataset.model_validate_json(described)
    frame, path = table_files.read(dataset.path).reset_index(drop=True), dataset.path
    inputs = [dataset.text] if dataset.text else dataset.features
    label, environment, *inputs = table_files.required(
        frame, [dataset.label, dataset.environment, *inputs], str(path)
    )
    others = [
        c for c in frame if c not in (label, environment) and not str(c).startswith("Unnamed: ")
    ]
    if label in inputs or not (inputs or others):
        raise UserError(f"The inputs of {path} must be columns other than its label, '{label}'.")
    labels, classes = _categories(_filled(frame[label], path), MOST_CLASSES, path)
    places, names = _categories(_filled(frame[environment], path), MOST_ENVIRONMENTS, path)
    if len(names) < 2:
        raise UserError(f"The column '{environment}' of {path} must name two or more environments.")
    if dataset.text:
        x = _filled(frame[inputs[0]], path).astype(str).to_numpy(object)
    else:
        _refuse_unclear_numbers(frame[inputs or others], path)
        columns = [_feature(frame[name], path) for name in sorted(inputs or others, key=key)]
        x = np.hstack(columns, dtype=np.float32)[:, :, None, None]
    rows = {name: np.flatnonzero(places == number) for number, name in enumerate(names)}
    return Examples(x, labels, classes, rows)


class Reader(Kind):
    archived = False

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        self.inputs = "texts" if dataset.text else "numbers"

    @property
    def _examples(self) -> Examples:
        if not self.dataset.path.is_file():
            raise UserError(f"There is no file {self.dataset.path}. Correct the dataset's path.")
        return _read(self.dataset.model_dump_json(), self.dataset.path.stat().st_mtime_ns)

    def names(self) -> list[str]:
        return list(self._examples.rows)

    def open(self, environment: Environment, hashes: Hashes) -> Opened:
        inputs, labels, classes, rows = self._examples
        return Opened(inputs[rows[environment.name]], labels[rows[environment.name]], classes)

    def identity(self, environment: Environment, hashes: Hashes) -> object:
        x, labels, classes, _ = self.open(environment, hashes)
        assert isinstance(x, np.ndarray)
        content = "\0".join(x).encode(errors="replace") if self.dataset.text else x.tobytes()
        return [*map(key, classes)], hashlib.sha256(content + labels.tobytes()).hexdigest()

    def check(self, conditions: Iterable[Condition], hashes: Hashes) -> None:
        _, labels, _, rows = self._examples
        present = {name: np.unique(labels[own]) for name, own in rows.items()}
        for targets in conditions:
            require_shared_class(present, targets)

    def shape(self, image_size: int) -> Shape:
        inputs, labels, classes, rows = self._examples
        return Shape(
            1, inputs[0].size if inputs.ndim > 1 else 1, len(labels) // len(rows), len(classes)
        )
