"""A user's data for a model, divided into the model's inputs and what is known about the rows."""

import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from shiftgauge.api import arrays
from shiftgauge.api.columns import Columns, divided
from shiftgauge.api.outputs import About
from shiftgauge.data import folders, table_files
from shiftgauge.errors import UserError

LABEL_KEYS = ("labels", "label", "y")
INPUT_KEYS = ("pixel_values", "images", "image", "img", "text", "sentence", "x")


@dataclass(frozen=True)
class Data:
    about: About
    inputs: Any  # datasets and loaders still hold their labels, which come with each batch
    labelled: bool = False
    image: Callable[[int], Path | Image.Image] | None = None  # by row, if the inputs are images


class Arguments(tuple):
    """Several inputs that a model takes together, such as token ids and their mask."""


def is_raw(item: Any) -> bool:
    """Whether `item` is one text or image that is yet to become numbers."""
    return isinstance(item, str | Path | Image.Image)


def split(batch: Any) -> tuple[Any, Any]:
    """The inputs of a batch or example, and its labels or None."""
    if isinstance(batch, Mapping):
        labels = next((batch[key] for key in LABEL_KEYS if key in batch), None)
        rest = {key: batch[key] for key in batch if key not in LABEL_KEYS}
        named = [key for key in INPUT_KEYS if key in rest and "input_ids" not in rest]
        return rest[named[0]] if named else rest, labels
    if not isinstance(batch, tuple | list) or not batch:
        return batch, None
    if len(batch) != 2 and is_raw(batch[0]) and is_raw(batch[-1]):
        return batch, None
    # Token ids come with their attention mask, and perhaps token types, before the labels.
    count, first = 1, batch[0]
    if "int" in str(getattr(first, "dtype", "")) and "uint8" not in str(first.dtype):
        while count < len(batch) and getattr(batch[count], "shape", None) == first.shape:
            count += 1
    inputs = first if count == 1 else Arguments(batch[:count])
    return inputs, batch[count] if count < len(batch) else None


def _folder(folder: Path, name: str, labelled: bool) -> Data:
    about = About(name)
    if labelled:
        classes = folders.classes_in([folder])
        paths, labels = map(list, zip(*folders.labelled(folder, classes), strict=True))
        tops = {path.relative_to(folder).parts[0] for path in paths}
        if len(tops) > 1 and not {*map(folders.class_key, tops)} <= {
            *map(folders.class_key, classes)
        }:
            raise UserError(
                f"{folder} holds the splits {sorted(tops)}. Give the one that the model was not "
                "trained on as the source."
            )
        about = About(name, np.array(labels), classes, folders=True)
    elif not (paths := list(folders.images_in(folder))):
        raise UserError(f"{folder} holds no images.")
    return Data(replace(about, row_names=paths), paths, image=paths.__getitem__)


def _label_names(dataset: Any) -> list[str] | None:
    """What a torchvision or Hugging Face dataset calls its labels."""
    while hasattr(dataset, "dataset"):  # a loader or a subset
        dataset = dataset.dataset
    if getattr(dataset, "target_transform", None):
        return None
    features = getattr(dataset, "features", None)
    feature = split(features)[1] if isinstance(features, Mapping) else None
    names = getattr(dataset, "classes", None) or getattr(feature, "names", None)
    return list(names) if isinstance(names, list | tuple) else None


def _with_images(about: About, inputs: Any) -> Data:
    if isinstance(inputs, list) and inputs and isinstance(inputs[0], Path | Image.Image):
        names = inputs if isinstance(inputs[0], Path) else None
        return Data(replace(about, row_names=names), inputs, image=inputs.__getitem__)
    if hasattr(inputs, "samples") and hasattr(inputs, "class_to_idx"):  # torchvision's ImageFolder
        paths = [Path(path) for path, _ in inputs.samples]
        return Data(replace(about, row_names=paths), inputs, image=paths.__getitem__)
    kinds = {kind.__name__ for kind in type(inputs).__mro__}  # torch's, or Hugging Face's
    by_row = "Dataset" in kinds and "IterableDataset" not in kinds and hasattr(inputs, "__len__")
    if by_row and len(inputs) and isinstance(split(inputs[0])[0], Image.Image):
        return Data(about, inputs, image=lambda row: split(inputs[row])[0])
    return Data(about, inputs)


def _without_labels(data: Any, labelled: bool) -> tuple[Any, Any]:
    """The inputs, and the labels if they were given beside them or with each text or image."""
    if isinstance(data, Mapping):
        return split(data)
    if not isinstance(data, tuple | list) or not data:
        return data, None
    first = data[0]
    if isinstance(data, list):
        if isinstance(first, tuple | Mapping) and is_raw(split(first)[0]):
            inputs, labels = map(list, zip(*map(split, data), strict=True))
            return inputs, None if labels[0] is None else labels
        return data, None
    if is_raw(first):
        return list(data), None
    inputs, labels = split(data)
    if isinstance(inputs, tuple) and is_raw(inputs[0]):
        return list(inputs), labels
    # A longer tuple, or one of pairs, is a series of batches.
    used = len(inputs) if isinstance(inputs, Arguments) else 1
    more_inputs = not labelled and _is_batch_like(labels, first)
    if len(data) > used + 1 or isinstance(first, tuple) or more_inputs:
        return data, None
    return inputs, labels


def _is_batch_like(second: Any, first: Any) -> bool:
    """Whether `second` is more inputs like `first`, and not its labels."""
    kinds = [(getattr(x, "shape", (0,))[1:], getattr(x, "dtype", None)) for x in (first, second)]
    return bool(kinds[0][0]) and kinds[0] == kinds[1]


def _listed_if_raw(stream: Iterator) -> Any:
    """A stream of texts or images, such as `Path.glob` gives, as a list. Any other as it was."""
    start = list(itertools.islice(stream, 1))
    return [*start, *stream] if start and is_raw(start[0]) else itertools.chain(start, stream)


def _read(data: Any, name: str, columns: Columns, labelled: bool) -> Data:
    data, labels = _without_labels(data, labelled)
    labels = labels if labelled else None
    if table_files.is_table(data):
        frame, about = divided(table_files.read(data), name, columns, labelled and labels is None)
        if isinstance(columns.by, str) and not labelled:
            about = replace(about, groups=frame[table_files.required(frame, [columns.by], name)[0]])
        return Data(about if labels is None else replace(about, labels=labels), frame)
    if isinstance(data, str | os.PathLike):
        if (path := arrays.existing(data)).is_dir():
            return _folder(path, name, labelled)
        return Data(About(name, arrays.read(path, "labels") if labelled else None), path)
    if isinstance(data, Iterator):
        data = _listed_if_raw(data)
    return _with_images(About(name, labels, _label_names(data)), data)


def read(data: Any, name: str, columns: Columns, labelled: bool = False) -> Data:
    """Only `labelled` data keeps its labels."""
    return replace(_read(data, name, columns, labelled), labelled=labelled)
