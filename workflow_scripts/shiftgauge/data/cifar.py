"""CIFAR-10 (Krizhevsky 2009) and CIFAR-10-C (Hendrycks and Dietterich 2019), as published."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from shiftgauge.errors import UserError

CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
BATCHES = [f"data_batch_{i}" for i in range(1, 6)] + ["test_batch"]


class _ArraysOnly(pickle.Unpickler):
    """CIFAR-10 is published as pickles. This reader builds arrays and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        arrays = {"ndarray": np.ndarray, "dtype": np.dtype}
        arrays["_reconstruct"] = np.empty(0).__reduce__()[0]  # type: ignore[assignment]
        if module.split(".")[0] != "numpy" or name not in arrays:
            raise pickle.UnpicklingError(f"it asks to run {module}.{name}")
        return arrays[name]


def _read_batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    try:
        with path.open("rb") as file:
            batch = _ArraysOnly(file, encoding="latin1").load()
        labels = np.array(batch["labels"], np.int64)
        return np.asarray(batch["data"], np.uint8).reshape(len(labels), 3, 32, 32), labels
    except (OSError, EOFError, KeyError, ValueError, pickle.UnpicklingError) as error:
        raise UserError(f"{path} is not a CIFAR-10 batch ({error}). Replace it.") from error


def read_clean(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Images (N, 3, 32, 32) and labels: five training batches, then the test batch."""
    images, labels = zip(*(_read_batch(folder / name) for name in BATCHES), strict=True)
    if len({len(batch) for batch in labels}) > 1:
        raise UserError(f"The six batches in {folder} differ in size. Replace them.")
    return np.concatenate(images), np.concatenate(labels)


def read_corrupted(folder: Path, kind: str, severity: int) -> tuple[np.ndarray, np.ndarray]:
    """One of the five equal blocks of a corruption's array."""
    path = folder / f"{kind}.npy"
    try:
        images, labels = np.load(path, mmap_mode="r"), np.load(folder / "labels.npy")
        if images.shape != (len(labels), 32, 32, 3) or images.dtype != np.uint8 or len(labels) % 5:
            raise ValueError(f"{images.dtype} {images.shape} for {len(labels)} labels")
    except (OSError, EOFError, ValueError) as error:
        raise UserError(f"{path} is not a CIFAR-10-C array ({error}). Replace it.") from error
    rows = np.arange(len(labels)).reshape(5, -1)[severity - 1]
    return images[rows].transpose(0, 3, 1, 2), labels[rows].astype(np.int64)
