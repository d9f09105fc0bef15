"""This project's checkpoints."""

from pathlib import Path
from typing import Any

from shiftgauge.models import tensors
from shiftgauge.models.architecture import Architecture
from shiftgauge.models.networks import Network, initial


def save(path: Path, network: Network, seed: int, about: dict[str, Any]) -> None:
    """`seed` is the one that `initial` was given, so the starting weights can be rebuilt."""
    described = {**about, "architecture": network.architecture.model_dump(), "seed": seed}
    tensors.write(path, network.state_dict(), described)


def load(path: Path) -> tuple[Network, dict[str, Any]]:
    state, about = tensors.read(path)
    network = initial(Architecture(**about["architecture"]), about["seed"])
    network.load_state_dict(state)
    return network.eval(), about
