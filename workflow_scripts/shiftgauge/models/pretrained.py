"""Pretrained backbones, fetched once and kept where jobs without a network can read them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from torch import nn

from shiftgauge.errors import UserError
from shiftgauge.models import tensors
from shiftgauge.models.architecture import Architecture
from shiftgauge.models.hub import limit_timeouts
from shiftgauge.models.networks import timm_model
from shiftgauge.models.state import State, further_layers, read_state, some, stripped


@contextmanager
def _timm_quiet() -> Iterator[None]:
    """timm logs the keys that a trial load leaves out. The error here says what matters."""
    logger = logging.getLogger("timm")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def _backbone(architecture: Architecture, state: State) -> nn.Module:
    """timm converts other libraries' names and resizes position embeddings as it loads."""
    # With any number of classes but 0, it drops the head rather than insist on the same one.
    source = {"state_dict": state, "custom_load": False, "num_classes": 1}
    options = {"num_classes": 0, "pretrained_cfg_overlay": source, **architecture.options}
    with _timm_quiet():
        return timm_model(architecture.name, pretrained=True, **options)


def _misfit(architecture: Architecture, state: State) -> str:
    """Why `state` is not this whole backbone; empty if it is."""
    # timm skips what it cannot place. Loading NaNs shows which tensors it reaches.
    marked = {
        name: torch.full(tensor.shape, torch.nan) if tensor.is_floating_point() else tensor
        for name, tensor in state.items()
    }
    try:
        model = _backbone(architecture, marked)
    except Exception as error:  # each family's conversion fails in its own way
        return " ".join(str(error.__cause__ or error).split()[:40])
    own = {n: t for n, t in model.state_dict().items() if t.is_floating_point() and t.numel()}
    if missing := [name for name, tensor in own.items() if not tensor.isnan().any()]:
        return (
            f"it lacks {len(missing)} of the backbone's {len(own)} tensors ({some(missing)}), "
            f"and has {some(state)}"
        )
    head = vars(model)["pretrained_cfg"].get("classifier") or ()
    extra = [name for name in further_layers(state, own) if not name.startswith(head)]
    return f"it is of a deeper network, with {some(extra)}" if extra else ""


def from_file(architecture: Architecture, file: Path) -> tuple[State, bool]:
    """A file's weights for the whole backbone, and whether they had to be searched for.

    They need not if they are where timm looks: its own checkpoints' averaged weights, for one.
    """
    from timm.models import load_state_dict

    state, direct = read_state(file), {}
    wanted = timm_model(architecture.name, num_classes=0, **architecture.options).state_dict()
    with suppress(Exception), _timm_quiet():
        found = load_state_dict(str(file), weights_only=True)
        direct = {name: value for name, value in found.items() if isinstance(value, torch.Tensor)}
    if direct and not _misfit(architecture, direct):
        return direct, False
    state = stripped(state, wanted, str(file))
    if why := _misfit(architecture, state):
        raise UserError(
            f"{file} does not fit '{architecture.name}': {why}. Set network.name and "
            "network.options to those of the network that these weights are from."
        )
    return state, True


def _from_hub(architecture: Architecture) -> nn.Module:
    name = architecture.name
    limit_timeouts()
    try:
        return timm_model(name, pretrained=True, num_classes=0, **architecture.options)
    except Exception as error:  # the hub's client and torch.load share no narrower base
        raise UserError(
            f"Could not load the weights of '{name}' from the model hub: {error}\n"
            f"Get https://huggingface.co/timm/{name}/resolve/main/model.safetensors some other "
            "way, and set the study's network.weights to that file."
        ) from error


def fetch(architecture: Architecture, file: Path | None, destination: Path) -> None:
    """Store the backbone from the model hub, or from a local checkpoint `file`."""
    if file:
        model = _backbone(architecture, from_file(architecture, file)[0])
    else:
        model = _from_hub(architecture)
    tensors.write(destination, model.state_dict(), {"name": architecture.name})
