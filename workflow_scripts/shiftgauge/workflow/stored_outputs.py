"""A checkpoint's logits or features, as the store keeps them."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from shiftgauge.errors import UserError


def read_output(path: Path, part: str) -> np.ndarray:
    try:
        with safe_open(path, "np") as file:
            return file.get_tensor(part)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read {path} ({error}). Delete it and run again.") from error


def is_current(outputs: Path, record: dict[str, Any]) -> bool:
    """Whether a file of outputs is whole, and of these weights. An unusable model's is empty."""
    try:
        with safe_open(outputs, "np") as file:
            weights, empty = file.metadata()["weights"], not file.keys()
    except (OSError, SafetensorError):
        return False
    return weights == record["checksum"] and empty == bool(record["unusable"])
