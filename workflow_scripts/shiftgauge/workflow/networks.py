"""From a study's `network` to an architecture, with the identity of its pretrained weights."""

from pathlib import Path

from shiftgauge.data.hashes import Hashes
from shiftgauge.errors import UserError
from shiftgauge.files import digest
from shiftgauge.models.architecture import DIGITS, Architecture, is_hugging_face
from shiftgauge.workflow.config import Network
from shiftgauge.workflow.config_files import expanded
from shiftgauge.workflow.store import Store


def _weights_file(architecture: Architecture, file: Path, hashes: Hashes) -> list[object]:
    """What identifies the weights in a file. It is checked against the network once."""

    def searched(file: Path) -> bool:
        from shiftgauge.models.pretrained import from_file

        return from_file(architecture, file)[1]

    fits = f"weights of {digest(architecture.name, architecture.options)}"
    return [hashes.of(file), "searched"] if hashes.fact(file, fits, searched) else [hashes.of(file)]


def architecture_of(network: Network, hashes: Hashes) -> Architecture:
    architecture = Architecture(**network.model_dump(exclude={"weights", "frozen", "hidden"}))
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


def encoder_of(network: Network, hashes: Hashes) -> Architecture:
    """A frozen network: timm's, or one from the Hugging Face hub or a folder."""
    if network.name == DIGITS or network.weights == "random":
        raise UserError("A frozen network must be pretrained. Set network.name to an encoder.")
    name = str(expanded(network.name)) if network.name[0] == "~" else network.name
    if not is_hugging_face(name):
        return architecture_of(
            network.model_copy(update={"name": name.removeprefix("timm/")}), hashes
        )
    if network.weights != "hub" or network.options:
        raise UserError(f"{name} takes no network.weights or options. Give its folder as the name.")
    files = [
        (file.name, hashes.of(file))
        for file in sorted(Path(name).glob("[!.]*.*"))
        if file.is_file()
    ]
    return Architecture(name=name, input_size=network.input_size, pretrained=digest(files or name))


def weights_path(store: Store, architecture: Architecture) -> Path:
    assert architecture.pretrained
    place = store.encoder if is_hugging_face(architecture.name) else store.weights
    return place(architecture.pretrained)
