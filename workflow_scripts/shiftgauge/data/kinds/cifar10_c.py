"""CIFAR-10 as the source, and the test sets of CIFAR-10-C."""

from pathlib import Path

from shiftgauge.data import cifar, corruptions, splits
from shiftgauge.data.datasets import Environment
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.kinds.base import CLEAN, Corruptions, Downloaded, Opened, Shape
from shiftgauge.files import digest


class Reader(Corruptions, Downloaded):
    corruptions = tuple(corruptions.KINDS)

    def folder(self, environment: str) -> Path:
        return self.dataset.path / ("cifar-10-batches-py" if environment == CLEAN else "CIFAR-10-C")

    def destination(self, download: str) -> Path:
        return self.folder("corrupted" if "-C" in download else CLEAN)

    def downloads_for(self, environment: str) -> list[str]:
        folder = self.folder(environment)
        return [name for name in self.dataset.downloads if self.destination(name) == folder]

    def content(self, environment: str, folder: Path, hashes: Hashes) -> str:
        name, _, severity = environment.rpartition("-")
        files = cifar.BATCHES if environment == CLEAN else [f"{name}.npy", "labels.npy"]
        return digest([hashes.of(folder / file) for file in files], severity)

    def open(self, environment: Environment, hashes: Hashes) -> Opened:
        folder = self.folder(environment.name)
        if environment.name == CLEAN:
            return Opened(*cifar.read_clean(folder), cifar.CLASSES)
        name, _, severity = environment.name.rpartition("-")
        return Opened(*cifar.read_corrupted(folder, name, int(severity)), cifar.CLASSES)

    def roles(self, key: str, size: int, split: int) -> splits.Roles:
        return splits.as_published(size)

    def shape(self, image_size: int) -> Shape:
        return Shape(32, 3, 10000)
