"""`.npz` files and arrays from users, checked. Nothing in them is unpickled."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from shiftgauge.errors import UserError

CHUNK_BYTES = 2**24


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [member.removesuffix(".npy") for member in archive.namelist()]
            if name not in names:
                raise UserError(f"{path} has no array '{name}', only {names}.")
            with archive.open(f"{name}.npy") as member:
                yield member
    except UserError:
        raise
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Cannot read '{name}' from {path}: {error}. Save it with numpy.savez, as numbers."
        ) from error


def read(path: Path, name: str) -> np.ndarray:
    with _opened(path, name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def chunks(path: Path, name: str) -> Iterator[np.ndarray]:
    """An array a few rows at a time, so that its size on disk does not matter."""
    with _opened(path, name) as member:
        first = np.lib.format.read_magic(member) == (1, 0)
        header = (
            np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
        )
        shape, by_column, dtype = header(member)
        row = dtype.itemsize * int(np.prod(shape[1:]))
        if by_column or dtype.hasobject or len(shape) < 2 or not row:
            yield read(path, name)
            return
        step = max(1, CHUNK_BYTES // row // 64 * 64)
        for start in range(0, shape[0], step):
            count = min(step, shape[0] - start)
            yield np.frombuffer(bytearray(member.read(count * row)), dtype).reshape(
                count, *shape[1:]
            )


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a torch tensor, perhaps in a type that NumPy lacks
        value = (value.float() if value.is_floating_point() else value).detach().cpu()
    return np.asarray(value)


def checked_labels(given: Any, count: int, classes: int) -> np.ndarray:
    labels = as_array(given)
    if (
        labels.shape == (count, classes)
        and np.isin(labels, (0, 1)).all()
        and (labels.sum(1) == 1).all()
    ):
        return labels.argmax(1)  # one-hot
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(f"The source has {count} examples but labels of shape {labels.shape}.")
    if labels.dtype.kind not in "biuf" or not np.array_equal(labels, labels.astype(float).round()):
        raise UserError(f"The source's labels must be whole class numbers, not {labels.dtype}.")
    if labels.min() < 0 or labels.max() >= classes:
        raise UserError(
            f"The source's labels run from {labels.min()} to {labels.max()}, but the model's "
            f"classes are 0 to {classes - 1}. Renumber them."
        )
    return labels.reshape(count).astype(np.int64)


def are_probabilities(scores: np.ndarray) -> bool:
    return bool((scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=0.01))


def checked_logits(given: Any, role: str) -> np.ndarray:
    """Saved logits or probabilities, as logits."""
    scores = as_array(given)
    if scores.ndim != 2 or scores.shape[1] < 2 or not len(scores) or scores.dtype.kind not in "iuf":
        raise UserError(
            f"The {role}'s logits are {scores.dtype} of shape {scores.shape}; expected numbers of "
            "shape (examples, classes). For a single logit z, give the two columns (0, z)."
        )
    scores = scores.astype(np.float64)
    if are_probabilities(scores):
        return np.log(scores.clip(1e-37))
    if not np.isfinite(scores.max(1)).all():
        raise UserError(f"The {role}'s logits are not all finite. Did the model diverge?")
    return np.where(np.isneginf(scores), scores.max(1, keepdims=True) + np.log(1e-37), scores)


def checked_pixels(given: Any, channels: int, size: int, exact: bool) -> np.ndarray:
    """Images for one of this project's networks: (N, C, H, W), uint8 or floats in [0, 1]."""
    x = as_array(given)
    shape = x.shape
    if x.ndim == 3:
        x = x[:, None]
    elif x.ndim == 4 and x.shape[1] not in (1, 3):
        x = x.transpose(0, 3, 1, 2)
    if x.ndim != 4 or x.shape[1] not in (1, channels) or (exact and x.shape[2:] != (size, size)):
        raise UserError(
            f"Each image has shape {shape[1:]}, but the model takes {size} × {size} pixels in "
            f"{channels} channel(s). Give (N, H, W), (N, H, W, C) or (N, C, H, W)."
        )
    if x.dtype.kind not in "iuf":
        raise UserError(f"The images are {x.dtype}. Give uint8, or floats from 0 to 1.")
    if x.dtype != np.uint8 and x.size:
        whole = x.dtype.kind != "f"
        if not (x.min() >= 0 and x.max() <= (255 if whole else 1.001)):
            raise UserError(
                f"The {x.dtype} images run from {x.min():.3g} to {x.max():.3g}. "
                "Give uint8, or floats from 0 to 1, without normalisation."
            )
        x = x.astype(np.uint8 if whole else np.float32)
    return np.broadcast_to(x, (len(x), channels, *x.shape[2:])).copy()
