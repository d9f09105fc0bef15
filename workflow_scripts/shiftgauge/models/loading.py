"""Opening a checkpoint of either kind."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shiftgauge.errors import Missing, UserError
from shiftgauge.models import checkpoint, domainbed
from shiftgauge.models.networks import Network, initial


@dataclass(frozen=True)
class Saved:
    network: Network
    initial: Callable[[], Network]  # rebuilds the weights that training began with
    live_batch_norm: bool = False


def _not_saved() -> Network:
    raise Missing("DomainBed does not save the initial weights")


def load(path: Path) -> Saved:
    """This project's checkpoint, DomainBed's `model.pkl`, or a run folder that holds one."""
    path = path / "model.pkl" if path.is_dir() else path
    try:
        with path.open("rb") as file:
            ours = file.read(9)[8:] == b"{" or path.suffix == ".safetensors"
    except OSError as error:
        raise UserError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error
    if not ours:
        return Saved(domainbed.load(path), _not_saved)
    network, about = checkpoint.load(path)

    def rebuild() -> Network:
        weights = None
        if key := network.architecture.pretrained:
            weights = path.resolve().parent.parent.parent / f"weights/{key}.safetensors"
            if not weights.is_file():
                raise Missing("the pretrained weights are in the store this checkpoint came from")
        return initial(network.architecture, about["seed"], weights)

    return Saved(network, rebuild, about["recipe"]["batch_norm"] == "live")
