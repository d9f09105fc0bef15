"""Rows of images that are read only when asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np


class Readable(Protocol):
    """An array, a memory map, or anything that decodes the rows it is indexed with."""

    def __len__(self) -> int: ...
    def __getitem__(self, rows: np.ndarray, /) -> Any: ...


@dataclass(frozen=True)
class Images:
    """A selection of rows from several arrays. It holds pixels only, never labels."""

    arrays: tuple[Readable, ...]
    array: np.ndarray  # which array each row comes from
    row: np.ndarray  # and its place there

    @staticmethod
    def of(array: Readable) -> "Images":
        return Images((array,), np.zeros(len(array), int), np.arange(len(array)))

    @staticmethod
    def join(parts: Sequence["Images"]) -> "Images":
        offsets = np.cumsum([0] + [len(part.arrays) for part in parts])
        return Images(
            tuple(array for part in parts for array in part.arrays),
            np.concatenate([part.array + offsets[i] for i, part in enumerate(parts)]),
            np.concatenate([part.row for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: np.ndarray | slice) -> "Images":
        return Images(self.arrays, self.array[rows], self.row[rows])

    def read(self) -> np.ndarray:
        """The pixels, (N, C, H, W)."""
        pieces = [self.arrays[i][self.row[self.array == i]] for i in np.unique(self.array)]
        if len(pieces) == 1:
            return np.asarray(pieces[0])
        return np.concatenate(pieces)[np.argsort(np.argsort(self.array, kind="stable"))]


@dataclass(frozen=True)
class Part:
    """Images with their labels: an environment, or the share of it that plays one role."""

    images: Images
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: np.ndarray | slice) -> "Part":
        return Part(self.images[rows], self.labels[rows])
