"""Outputs that were saved earlier: arrays, lists of batches, `.npz` files and tables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shiftgauge.api import arrays
from shiftgauge.api.arrays import as_array
from shiftgauge.api.classes import distinct, listed
from shiftgauge.api.columns import Columns, divided
from shiftgauge.api.outputs import About, Outputs, refuse_if_too_large
from shiftgauge.data import table_files
from shiftgauge.errors import UserError

SCORE_KEYS = ("logits", "probabilities", "scores")


def _from_file(path: Path, name: str, labelled: bool) -> tuple[Any, Any, Any]:
    """Scores, labels and class names."""
    if path.suffix == ".npy":
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False), None, None
        except (OSError, ValueError, EOFError) as error:
            raise UserError(f"Cannot read {path}: {error} Save numbers with numpy.save.") from error
    if path.is_dir() or path.suffix in (".xls", ".xlsx"):
        raise UserError(f"With no model, {path} must hold scores: an .npz, CSV or Parquet file.")
    present = arrays.names_in(path)
    scores = next((key for key in SCORE_KEYS if key in present), SCORE_KEYS[0])
    refuse_if_too_large(arrays.shape_of(path, scores), name)
    return (
        arrays.read(path, scores),
        arrays.read(path, "labels") if labelled else None,
        arrays.read(path, "classes") if "classes" in present else None,
    )


def _is_pair(data: Any) -> bool:
    """Whether `data` is (scores, labels), and not two rows or two batches."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        return False
    first, second = data
    if isinstance(data, tuple) and not isinstance(first, tuple):
        return not np.isscalar(first)
    if not (hasattr(first, "shape") and hasattr(second, "__len__")):
        return False
    labels = as_array(second)
    return labels.shape[:1] == first.shape[:1] and labels.dtype.kind != "f"


def _copied(batch: Any) -> Any:
    if isinstance(batch, Mapping):
        return {key: _copied(part) for key, part in batch.items()}
    if isinstance(batch, tuple | list):
        parts = [_copied(part) for part in batch]
        return tuple(parts) if isinstance(batch, tuple) else parts
    is_array = isinstance(batch, np.ndarray) or hasattr(batch, "detach")
    return as_array(batch).copy() if is_array else batch


def _collected(data: Any) -> Any:
    """A stream's batches as a list. They are copied, since a model may reuse its output tensor."""
    return [_copied(batch) for batch in data] if isinstance(data, Iterator) else data


def _split(data: Any) -> tuple[Any, ...]:
    """Scores, and labels or None. Either may still be in batches."""
    if isinstance(data, Mapping):
        if not (found := [key for key in SCORE_KEYS if key in data]):
            raise UserError(f"A dict of outputs needs one of the keys {SCORE_KEYS}.")
        return data[found[0]], data.get("labels")
    if hasattr(data, "label_ids"):  # what Hugging Face's Trainer.predict returns
        return data.predictions, data.label_ids
    data = _collected(data)
    if _is_pair(data):
        return tuple(map(_collected, data))
    if (
        isinstance(data, tuple | list)
        and data
        and (isinstance(data[0], Mapping) or _is_pair(data[0]))
    ):
        scores, labels = zip(*map(_split, data), strict=True)
        return list(scores), None if labels[0] is None else list(labels)
    return data, None


def _in_batches(data: Any) -> bool:
    return (
        isinstance(data, list | tuple)
        and bool(data)
        and hasattr(data[0], "__len__")
        and not isinstance(data[0], str | bytes)
    )


def _labels(given: Any) -> Any:
    if _in_batches(given) and not isinstance(given[0], list):
        return np.concatenate([np.atleast_1d(as_array(batch)) for batch in given])
    return given


def _matrix(given: Any, name: str, one_column: bool) -> np.ndarray:
    """`one_column` says whether flat arrays in a list are batches, or else rows."""
    try:
        if _in_batches(given):
            pieces = [as_array(piece) for piece in given]
            given = np.hstack(pieces) if one_column and pieces[0].ndim == 1 else np.vstack(pieces)
        scores = as_array(given)
        if scores.dtype == object and scores.ndim and len(scores):
            import pandas as pd

            listed_rows = scores.ndim == 1 and hasattr(scores[0], "__len__")
            scores = (
                np.stack(list(scores)) if listed_rows else np.where(pd.isna(scores), np.nan, scores)
            )
            scores = scores.astype(float, copy=False)
    except (ValueError, TypeError) as error:
        raise UserError(
            f"The scores of {name} must be numbers, as many in each row: {error}"
        ) from error
    if not scores.ndim:
        raise UserError(f"With no model, {name} must be scores, not a {type(given).__name__}.")
    return scores[:, None] if scores.ndim == 1 else scores


class SavedReader:
    """Reads one model's source, and then its targets in the same way."""

    def __init__(self, columns: Columns, classes: Any) -> None:
        self.columns, self.known = columns, listed(classes) or []
        self.chosen: Any = None  # the source table's score columns
        self.one_column = False

    def _from_table(self, data: Any, name: str, labels: Any, labelled: bool) -> Outputs:
        from shiftgauge.api import score_columns

        frame, about = divided(
            table_files.read(data), name, self.columns, labelled and labels is None
        )
        labels = about.labels if labels is None else labels
        groups, by = None, self.columns.by
        if isinstance(by, str):
            (by,) = (
                table_files.find(frame, [by])
                if labelled
                else table_files.required(frame, [by], name)
            )
            groups = None if by is None else frame[by]
            frame = frame if by is None else frame.drop(columns=by)
        if not len(frame):
            raise UserError(f"{name.capitalize()} holds no examples.")
        if self.chosen is None:
            if labelled and not self.known:
                self.known = distinct(labels, "The source's labels")[0]
            self.chosen = score_columns.choose(frame, self.known, self.columns.scores, name)
        columns = table_files.required(frame, self.chosen.columns, name)
        refuse_if_too_large((len(frame), len(columns)), name)
        names = None if labelled else score_columns.row_names(frame, columns)
        about = replace(about, labels=labels, row_names=names, groups=groups)
        scores = _matrix(score_columns.values(frame, columns), name, False)
        return Outputs(about, scores, self.chosen.classes, named_columns=True)

    def read(self, data: Any, name: str, labelled: bool = False) -> Outputs:
        scores, labels = _split(data)
        labels, classes = _labels(labels) if labelled else None, None
        if table_files.is_table(scores):
            found = self._from_table(scores, name, labels, labelled)
        else:
            if isinstance(scores, str | os.PathLike):
                scores, own, classes = _from_file(
                    arrays.existing(scores), name, labelled and labels is None
                )
                labels = own if labels is None else labels
            if isinstance(scores, Sequence) and hasattr(labels, "__len__"):
                self.one_column = len(scores) != len(labels)
            matrix = _matrix(scores, name, self.one_column)
            found = Outputs(About(name, labels), matrix, listed(classes), named_columns=True)
        if labelled:
            self.one_column = found.scores.shape[1] == 1
        return found
