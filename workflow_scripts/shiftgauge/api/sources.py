"""Whatever a user passes as data, as a stream of (inputs, labels) batches."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset

from shiftgauge.api import arrays
from shiftgauge.data import folders
from shiftgauge.errors import UserError
from shiftgauge.models.architecture import DIGITS
from shiftgauge.models.networks import Network

Batch = tuple[Any, Any]  # labels are None where they are absent or unwanted
READ_AT_ONCE = 64


def _split(batch: Any) -> Batch:
    if isinstance(batch, Mapping):
        x, y = (
            next((batch[key] for key in keys if key in batch), None)
            for keys in (("pixel_values", "images", "image"), ("labels", "label"))
        )
        return x, y
    x, labels, *_ = (*batch, None, None) if isinstance(batch, tuple | list) else (batch, None)
    return x, labels


@dataclass
class Reader:
    """Reads data for one model."""

    module: nn.Module
    transform: Callable[[Any], Any] | None = None
    classes: Sequence[str] | None = None
    expected_classes: int | None = None  # set when labels were numbered by sorting folder names

    def _decoder(self, paths: list[Path]) -> folders.Decoded:
        if isinstance(self.module, Network):
            architecture = self.module.architecture
            return folders.Decoded(paths, architecture.image_size, architecture.channels)
        if self.transform is None and hasattr(self.module, "pretrained_cfg"):
            from timm.data import create_transform, resolve_model_data_config

            self.transform = create_transform(**resolve_model_data_config(self.module))
        if self.transform is None:
            raise UserError(
                "An image folder needs `transform`, from a PIL image to the model's input tensor."
            )
        return folders.Decoded(paths, 0, transform=self.transform)

    def _class_names(self, folder: Path) -> Sequence[str]:
        if self.classes:
            return [folders.name_of(Path(name)) for name in self.classes]
        names = folders.classes_in([folder])
        numbered = all(name.isdecimal() for name in names)
        if isinstance(self.module, Network):
            known = self.module.architecture.classes
            # DomainBed's checkpoints name no classes: theirs are numbers here.
            if numbered or not all(name.isdecimal() for name in known):
                return known
        if numbered and names != sorted(names, key=int):
            raise UserError(
                f"The class folders of {folder} sort differently as numbers and as text. "
                "Give `classes`: their names in the order of the model's outputs."
            )
        self.expected_classes = len(names)
        return names

    def _folder(self, folder: Path, labelled: bool) -> Iterator[Batch]:
        if labelled:
            files = folders.labelled(folder, self._class_names(folder))
        elif not (files := [(path, 0) for path in folders.images_in(folder)]):
            raise UserError(f"{folder} holds no images.")
        decoded, labels = (
            self._decoder([path for path, _ in files]),
            np.array([y for _, y in files]),
        )
        for start in range(0, len(files), READ_AT_ONCE):
            rows = np.arange(start, min(start + READ_AT_ONCE, len(files)))
            yield decoded[rows], labels[rows]

    def _raw(self, data: Any, labelled: bool) -> Iterator[Batch]:
        if isinstance(data, str | os.PathLike):
            path = Path(data).expanduser()
            if not path.exists():
                raise UserError(f"There is no file or folder {path}.")
            if path.is_dir():
                yield from self._folder(path, labelled)
                return
            labels = np.atleast_1d(arrays.read(path, "labels")) if labelled else None
            for x in arrays.chunks(path, "images"):
                yield x, labels
                labels = labels if labels is None else labels[:0]
        elif hasattr(data, "shape") or (
            isinstance(data, tuple) and len(data) == 2 and hasattr(data[0], "shape")
        ):
            x, labels = _split(data)
            for start in range(0, len(x), 1024):
                yield x[start : start + 1024], labels
                labels = labels if labels is None else labels[:0]
        elif isinstance(data, Dataset) or (
            hasattr(data, "__getitem__") and not isinstance(data, list | tuple)
        ):
            try:
                yield from map(_split, DataLoader(data, READ_AT_ONCE, generator=torch.Generator()))
            except (TypeError, RuntimeError) as error:
                raise UserError(f"The dataset must give tensors of one shape: {error}") from error
        elif isinstance(data, Iterable):
            yield from map(_split, data)
        else:
            raise UserError(f"Cannot read data from a {type(data).__name__}.")

    def batches(self, data: Any, labelled: bool) -> Iterator[Batch]:
        """Inputs as arrays. Joined end to end, the labels belong to them; batch by batch, not."""
        for x, labels in self._raw(data, labelled):
            if not hasattr(x, "shape") or len(x.shape) < 2:
                raise UserError(
                    "Each batch must be a tensor of inputs, or a pair (inputs, labels)."
                )
            if labelled and labels is None:
                raise UserError("The source needs labels: give (inputs, labels).")
            yield self._inputs(x), labels if labelled else None

    def _inputs(self, x: Any) -> np.ndarray:
        if not isinstance(self.module, Network):
            return arrays.as_array(x)
        a = self.module.architecture
        pixels = arrays.checked_pixels(x, a.channels, a.image_size, exact=a.name == DIGITS)
        if pixels.shape[2:] == (a.image_size, a.image_size):
            return pixels
        size = a.image_size
        return F.interpolate(
            torch.from_numpy(pixels), size, mode="bilinear", antialias=True
        ).numpy()
