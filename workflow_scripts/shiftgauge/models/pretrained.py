"""Pretrained backbones, fetched once and kept where jobs without a network can read them."""

from pathlib import Path

from shiftgauge.errors import UserError
from shiftgauge.models import tensors
from shiftgauge.models.architecture import Architecture
from shiftgauge.models.networks import timm_model


def fetch(architecture: Architecture, file: Path | None, destination: Path) -> None:
    """Store the backbone from the model hub, or from a local state dict `file`."""
    name = architecture.name
    source = {"pretrained_cfg_overlay": {"file": str(file), "custom_load": False}} if file else {}
    try:
        model = timm_model(name, pretrained=True, num_classes=0, **architecture.options, **source)
    except Exception as error:  # the hub's client and torch.load share no narrower base
        raise UserError(
            f"Could not load the weights of '{name}' from {file or 'the model hub'}: {error}\n"
            f"Get https://huggingface.co/timm/{name}/resolve/main/model.safetensors some other "
            "way, and set the study's network.weights to that file."
        ) from error
    tensors.write(destination, model.state_dict(), {"name": name})
