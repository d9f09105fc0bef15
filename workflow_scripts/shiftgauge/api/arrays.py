"""`.npz` files and arrays from users, checked. Nothing in them is unpickled."""

import os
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
    if name not in (names := names_in(path)):
        raise UserError(f"{path} has no array '{name}', only {names}.")
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as member:
            yield member
    except UserError:
        raise
    except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"Cannot read '{name}' from {path}: {error}. Save it with numpy.savez, as numbers."
        ) from error


def names_in(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [member.removesuffix(".npy") for member in archive.namelist()]
    except (OSError, zipfile.BadZipFile) as error:
        raise UserError(f"Cannot read {path}: {error}. Save it with numpy.savez.") from error


def _header(member: Any) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)


def shape_of(path: Path, name: str) -> tuple[int, ...]:
    with _opened(path, name) as member:
        return _header(member)[0]


def read(path: Path, name: str) -> np.ndarray:
    with _opened(path, name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def chunks(path: Path, name: str) -> Iterator[np.ndarray]:
    """An array a few rows at a time, so that its size on disk does not matter."""
    with _opened(path, name) as member:
        shape, by_column, dtype = _header(member)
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
        narrow = value.is_floating_point() and value.element_size() < 4
        value = (value.float() if narrow else value).detach().cpu()
    return np.asarray(value)


def existing(path: str | os.PathLike) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise UserError(f"There is no file or folder {found}.")
    return found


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
