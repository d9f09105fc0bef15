"""What a network is, in terms that a checkpoint can store and planning can read without torch."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from shiftgauge.schema import Settings

DIGITS = "digits"
HEAD = "head"  # layers alone, on D features. It takes them as an image of one pixel and D channels


def is_hugging_face(name: str) -> bool:
    """Whether a network's name is that of a repository on the hub or a folder, and not timm's."""
    return "/" in name.removeprefix("timm/") or Path(name, "config.json").is_file()


class Architecture(Settings):
    name: str = DIGITS  # or any timm model
    width: int = Field(
        default=64, gt=0, multiple_of=8
    )  # channels of the digit network's first layer
    input_size: PositiveInt | None = None  # images are resized to this on the device
    options: dict[str, bool | int | float | str] = {}  # passed to timm
    dropout: float = Field(default=0, ge=0, lt=1)
    pretrained: str | None = None  # identity of the weights that training starts from
    encoder: str = ""  # identity of the frozen encoder whose features a HEAD takes
    # Between the backbone and the last layer:
    activation: Literal["identity", "relu", "sigmoid", "tanh"] = "identity"
    hidden: list[PositiveInt] = []  # widths of linear layers, each followed by a ReLU
    # Known once the data is:
    channels: int = 1
    image_size: int = 28
    classes: list[str] = []
    window: tuple[float, float] | None = None  # black and white, if it trained on deep images
    scaling: tuple[list[float], list[float]] | None = None  # a HEAD's means and deviations
