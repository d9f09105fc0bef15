"""How one model is trained."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from shiftgauge.schema import Settings

# Part of every model's identity. Raise it when the same recipe would train other weights,
# including when a default below or in Architecture changes.
TRAINING_VERSION = 1


class Recipe(Settings):
    steps: PositiveInt
    learning_rate: PositiveFloat
    batch_size: PositiveInt  # from each source environment
    weight_decay: NonNegativeFloat = 0
    optimizer: Literal["adam", "sgd"] = "adam"  # SGD has momentum 0.9
    schedule: Literal["constant", "cosine"] = "constant"
    batch_norm: Literal["frozen", "live"] = "frozen"
    augment: bool = False
    precision: Literal["float32", "bfloat16"] = "float32"
