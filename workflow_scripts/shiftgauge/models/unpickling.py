"""Files from `torch.save`, read without executing anything in them."""

import argparse
import re
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import torch

from shiftgauge.errors import UserError


def _scalar(dtype: np.dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype).item()


# What trainers save beside their weights: NumPy scalars, arguments and paths. Nothing else passes.
_PLAIN_DATA: list[Any] = [
    *((_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    *(type(np.dtype(kind)) for kind in (np.float64, np.float32, np.int64, np.int32, np.bool_)),
    argparse.Namespace,
    *((PurePosixPath, f"{module}.PosixPath") for module in ("pathlib", "pathlib._local")),
    *((PureWindowsPath, f"{module}.WindowsPath") for module in ("pathlib", "pathlib._local")),
]


def _is_old_format(path: Path) -> bool:
    """Such a file starts with torch's magic number, as a pickle."""
    with path.open("rb") as file:
        return torch.serialization.MAGIC_NUMBER.to_bytes(10, "little") in file.read(32)


def _why(path: Path, error: Exception) -> str:
    if wanted := re.search(r"GLOBAL (\S+)", str(error)):
        return f"loading it would run {wanted[1]}"
    if _is_old_format(path):
        return "it is in the format from before torch 1.6, which torch cannot read safely"
    return "it is cut off, or something else"


def unpickled(path: Path) -> Any:
    try:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a broken file can fail anywhere in the unpickler
        raise UserError(
            f"{path} is not a usable checkpoint: {_why(path, error)}. Nothing was run. "
            "If you trust the file, load it yourself and save the model's state_dict() alone."
        ) from error
