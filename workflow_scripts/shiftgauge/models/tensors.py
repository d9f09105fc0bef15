"""Safetensors files with a format version, a description and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from shiftgauge.errors import UserError
from shiftgauge.files import write_bytes

FORMAT_VERSION = 1


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    total = hashlib.sha256()
    for name in sorted(tensors):
        total.update(name.encode())
        total.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()[:16]


def write(path: Path, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    about = {**about, "format_version": FORMAT_VERSION, "checksum": _checksum(plain)}
    write_bytes(path, safetensors.torch.save(plain, {"shiftgauge": json.dumps(about)}), True)


def _damaged(path: Path, why: object) -> UserError:
    return UserError(
        f"{path} is damaged ({why}). Restore it, or delete it and the workflow will make it again."
    )


def describe(path: Path) -> dict[str, Any]:
    """The description alone, without reading the tensors."""
    try:
        with safe_open(path, "pt") as file:
            about = json.loads((file.metadata() or {}).get("shiftgauge", "null"))
    except (SafetensorError, OSError, ValueError) as error:
        raise _damaged(path, error) from error
    if about is None:
        raise UserError(
            f"{path} holds weights that shiftgauge did not save, so their network is unknown. "
            "Build the model in Python, and call "
            "shiftgauge.estimate(model, source, target, checkpoints=[files])."
        )
    if about["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was written by a newer shiftgauge. Upgrade to read it.")
    return about


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    about = describe(path)
    tensors = safetensors.torch.load_file(path)
    if _checksum(tensors) != about["checksum"]:
        raise _damaged(path, "its checksum does not match")
    return tensors, about
