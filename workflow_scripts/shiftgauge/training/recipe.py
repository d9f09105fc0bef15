"""How one model is trained."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from shiftgauge.schema import Settings


class Recipe(Settings):
    steps: PositiveInt
    learning_rate: PositiveFloat
    batch_size: PositiveInt  # from each source environment
    weight_decay: NonNegativeFloat = 0  # an L2 penalty, or decoupled for AdamW
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"  # SGD has momentum 0.9
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: NonNegativeInt = 0  # how many of the steps raise the rate linearly, before the schedule
    batch_norm: Literal["frozen", "live"] = "frozen"
    augment: bool = False
    precision: Literal["float32", "bfloat16"] = "float32"
