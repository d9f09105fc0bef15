"""What a network is, in terms that a checkpoint can store and planning can read without torch."""

from pydantic import Field, PositiveInt

from shiftgauge.schema import Settings

DIGITS = "digits"


class Architecture(Settings):
    name: str = DIGITS  # or any timm model
    width: int = Field(
        default=64, gt=0, multiple_of=8
    )  # channels of the digit network's first layer
    input_size: PositiveInt | None = None  # images are resized to this on the device
    options: dict[str, bool | int | float | str] = {}  # passed to timm
    dropout: float = Field(default=0, ge=0, lt=1)
    pretrained: str | None = None  # identity of the weights that training starts from
    # Known once the data is:
    channels: int = 1
    image_size: int = 28
    classes: list[str] = []
