"""Opening a checkpoint of either kind."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shiftgauge.errors import Missing
from shiftgauge.models import checkpoint, domainbed_weights
from shiftgauge.models.networks import Network, initial
from shiftgauge.models.state import is_safetensors


@dataclass(frozen=True)
class Saved:
    network: Network
    initial: Callable[[], Network]  # rebuilds the weights that training began with
    live_batch_norm: bool = False
    raw: bool = False  # it takes images as DomainBed decodes them
    algorithm: str = "ERM"


def _not_saved() -> Network:
    raise Missing("DomainBed does not save the initial weights")


def load(path: Path) -> Saved:
    """This project's checkpoint, DomainBed's `model.pkl`, or a run folder that holds one."""
    path = path / "model.pkl" if path.is_dir() else path
    if not is_safetensors(path):
        network, algorithm = domainbed_weights.load(path)
        return Saved(network, _not_saved, raw=True, algorithm=algorithm)
    network, about = checkpoint.load(path)

    def rebuild() -> Network:
        weights = None
        if key := network.architecture.pretrained:
            weights = path.resolve().parent.parent.parent / f"weights/{key}.safetensors"
            if not weights.is_file():
                raise Missing("the pretrained weights are in the store this checkpoint came from")
        return initial(network.architecture, about["seed"], weights)

    return Saved(network, rebuild, about["recipe"]["batch_norm"] == "live")
