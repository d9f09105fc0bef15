"""The 5,000 embedded digits, all of them at each angle."""

from shiftgauge.data import digits, splits
from shiftgauge.data.datasets import Environment
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.kinds.base import Kind, Opened, Shape


class Reader(Kind):
    def names(self) -> list[str]:
        return [str(angle) for angle in digits.ANGLES]

    def identity(self, environment: Environment, hashes: Hashes) -> object:
        return environment.name

    def open(self, environment: Environment, hashes: Hashes) -> Opened:
        images, labels = digits.read_embedded()
        return Opened(digits.Rotated(images, int(environment.name)), labels, digits.CLASSES)

    def roles(self, key: str, size: int, split: int) -> splits.Roles:
        return splits.shared_pools(size, split)

    def shape(self, image_size: int) -> Shape:
        return Shape(28, 1, 2500)
