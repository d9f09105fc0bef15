"""The networks: a backbone that gives features, dropout, and a linear head."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shiftgauge.errors import UserError, unknown
from shiftgauge.models import tensors
from shiftgauge.models.architecture import DIGITS, HEAD, Architecture

ACTIVATIONS = {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}


def _digit_backbone(channels: int, width: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for out, stride in ((width, 1), (2 * width, 2), (2 * width, 1), (2 * width, 1)):
        layers += [nn.Conv2d(channels, out, 3, stride, 1), nn.ReLU(True), nn.GroupNorm(8, out)]
        channels = out
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def timm_model(name: str, **options: object) -> nn.Module:
    import timm

    if not timm.is_model(name):
        raise unknown("network", name, [DIGITS, *timm.list_models()])
    try:
        return timm.create_model(name, **options)  # type: ignore[arg-type]
    except (RuntimeError, TypeError) as error:
        raise UserError(f"timm cannot build '{name}': {error}") from error


class Network(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = a = architecture
        self.backbone: nn.Module
        if a.name == DIGITS:
            self.backbone, width = _digit_backbone(a.channels, a.width), 2 * a.width
            mean, std = [0.0], [1.0]
        elif a.name == HEAD:
            self.backbone, width = nn.Flatten(), a.channels
            mean, std = a.scaling or ([0.0], [1.0])
        else:
            self.backbone = timm_model(a.name, num_classes=0, **a.options)
            about = vars(self.backbone)
            width = about.get("head_hidden_size") or about["num_features"]
            mean, std = about["pretrained_cfg"]["mean"], about["pretrained_cfg"]["std"]
        self.dropout = nn.Dropout(a.dropout)
        self.neck = nn.Sequential()
        if a.activation in ACTIVATIONS:
            self.neck.add_module("activation", ACTIVATIONS[a.activation]())
        for number, out in enumerate(a.hidden):
            self.neck.add_module(f"linear{number}", nn.Linear(width, out))
            self.neck.add_module(f"relu{number}", nn.ReLU())
            width = out
        self.head = nn.Linear(width, len(a.classes))
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        """From pixels in [0, 1] to the network's input. Grey is repeated for colour networks."""
        if self.architecture.name == HEAD:
            return ((pixels - self.mean) / self.std).nan_to_num()  # a missing value is the mean
        size = self.architecture.input_size
        if size and pixels.shape[-2:] != (size, size):
            pixels = F.interpolate(pixels, (size, size), mode="bilinear", antialias=True)
        return (pixels - self.mean) / self.std

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.neck(self.dropout(self.backbone(x))))


def initial(architecture: Architecture, seed: int, weights: Path | None = None) -> Network:
    """The network before training: seeded, with the pretrained backbone in `weights` if any."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = Network(architecture)
    if weights:
        network.backbone.load_state_dict(tensors.read(weights)[0])
    return network


def _use_onednn_everywhere(module: nn.Module) -> None:
    """On one thread and a small batch, torch does float32 1×1 convolutions without oneDNN.

    That takes twice as long on AMD's processors. It does use oneDNN for a dilated kernel, and
    dilating a kernel of one pixel changes nothing.
    """
    if torch.get_num_threads() == 1 and torch.backends.mkldnn.is_available():
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d) and layer.kernel_size == layer.stride == (1, 1):
                layer.dilation = (2, 2)


def place[M: nn.Module](module: M, device: torch.device, bfloat16: bool = False) -> M:
    """Move to `device`, in the form that runs fastest there. It computes the same."""
    module.to(device)
    on_cpu = device.type == "cpu"
    if on_cpu and not bfloat16:
        _use_onednn_everywhere(module)
    for layer in reversed(list(module.modules())):
        # On a CPU, channels last is slow for a narrow GroupNorm, so it begins after the last one.
        narrow = isinstance(layer, nn.GroupNorm) and layer.num_channels < 16 * layer.num_groups
        if on_cpu and narrow:
            break
        for parameter in layer.parameters(recurse=False):
            if parameter.dim() == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return module
