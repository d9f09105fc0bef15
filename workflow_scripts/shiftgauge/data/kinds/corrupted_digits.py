"""The 5,000 embedded digits, clean and under each corruption."""

from shiftgauge.data import corruptions, digits, splits
from shiftgauge.data.datasets import Environment
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.kinds.base import CLEAN, Corruptions, Opened, Shape

# Change this when a corruption does. DATA_VERSION would also retrain the models, on clean digits.
CORRUPTIONS_VERSION = "792f0b006617dd44"


class Reader(Corruptions):
    corruptions = tuple(corruptions.KINDS)

    def identity(self, environment: Environment, hashes: Hashes) -> object:
        return CLEAN if environment.name == CLEAN else (environment.name, CORRUPTIONS_VERSION)

    def open(self, environment: Environment, hashes: Hashes) -> Opened:
        images, labels = digits.read_embedded()
        if environment.name != CLEAN:
            name, _, severity = environment.name.rpartition("-")
            images = corruptions.corrupt(images, name, int(severity))
        return Opened(images[:, None], labels, digits.CLASSES)

    def roles(self, key: str, size: int, split: int) -> splits.Roles:
        return splits.shared_pools(size, split)

    def shape(self, image_size: int) -> Shape:
        return Shape(28, 1, 2000)
