"""From a study's `network` to an architecture, with the identity of its pretrained weights."""

from pathlib import Path

from shiftgauge.data.hashes import Hashes
from shiftgauge.errors import UserError
from shiftgauge.files import digest
from shiftgauge.models.architecture import DIGITS, Architecture
from shiftgauge.workflow.config import Network
from shiftgauge.workflow.config_files import expanded


def _weights_file(architecture: Architecture, file: Path, hashes: Hashes) -> list[object]:
    """What identifies the weights in a file. It is checked against the network once."""

    def searched(file: Path) -> bool:
        from shiftgauge.models.pretrained import from_file

        return from_file(architecture, file)[1]

    fits = f"weights of {digest(architecture.name, architecture.options)}"
    return [hashes.of(file), "searched"] if hashes.fact(file, fits, searched) else [hashes.of(file)]


def architecture_of(network: Network, hashes: Hashes) -> Architecture:
    architecture = Architecture(**network.model_dump(exclude={"weights"}))
    if network.weights == "random" or (network.name, network.weights) == (DIGITS, "hub"):
        return architecture
    if network.name == DIGITS:
        raise UserError(
            "The digit network takes no network.weights. Remove it, or set network.name to the "
            "timm network that the weights are from."
        )
    source: list[object] = [False]
    if network.weights != "hub":
        source = _weights_file(architecture, expanded(network.weights), hashes)
    pretrained = digest(network.name, network.options, *source)
    return architecture.model_copy(update={"pretrained": pretrained})
