"""All of MNIST, shuffled once, with its own sixth of the digits for each angle."""

from pathlib import Path

import numpy as np

from shiftgauge.data import digits
from shiftgauge.data.datasets import Environment
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.kinds.base import Kind, Opened, Shape


class Reader(Kind):
    archived = False

    def names(self) -> list[str]:
        return [str(angle) for angle in digits.ANGLES]

    def identity(self, environment: Environment, hashes: Hashes) -> object:
        sums = {n.removesuffix(".gz"): d.checksum for n, d in self.dataset.downloads.items()}
        for name in digits.FILES:
            if path := digits.find(self.dataset.path, name):
                sums[name] = hashes.of(path, digits.checksum)
        return environment.name, sums

    def open(self, environment: Environment, hashes: Hashes) -> Opened:
        (images, labels), angle = digits.read_mnist(self.dataset.path), int(environment.name)
        order = np.random.RandomState(0).permutation(len(labels))
        rows = order[digits.ANGLES.index(angle) :: len(digits.ANGLES)]
        return Opened(digits.Rotated(images[rows], angle), labels[rows], digits.CLASSES)

    def shape(self, image_size: int) -> Shape:
        return Shape(28, 1, 11667)

    def destination(self, download: str) -> Path:
        folder = self.dataset.path
        return digits.find(folder, download.removesuffix(".gz")) or folder / "raw" / download
