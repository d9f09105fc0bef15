"""Datasets as the config describes them, and the identity of each of their environments."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from shiftgauge.data import cifar, corruptions, digits, folders
from shiftgauge.data.catalogue import Catalogue
from shiftgauge.data.decoding import Decoded
from shiftgauge.data.depth import Range
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.images import Readable
from shiftgauge.errors import UserError
from shiftgauge.files import digest, read_json
from shiftgauge.fingerprint import fingerprint
from shiftgauge.schema import Settings

DATA_VERSION = 1  # raise when the same files would give other arrays or other splits
CLEAN = "clean"  # the one source environment of a corruption dataset
ORIGIN = ".shiftgauge-origin.json"  # in a downloaded folder: its contents as they arrived

Kind = Literal["rotated-mnist", "rotated-digits", "corrupted-digits", "cifar10-c", "folder"]

_catalogue = lru_cache(maxsize=1)(Catalogue)  # a folder is listed once per `Hashes`


class Download(Settings):
    urls: list[str] = Field(min_length=1)  # tried in order
    checksum: Annotated[str, Field(pattern=r"^(md5|sha1|sha256):[0-9a-f]+$")]


class Dataset(Settings):
    kind: Kind = "folder"
    path: Path = Path()  # relative to data_dir
    environments: list[str] = []  # of a folder yet to be downloaded; corruptions for cifar10-c
    downloads: dict[str, Download] = {}  # by file name

    def names(self) -> list[str]:
        """The environments."""
        if self.kind in ("rotated-mnist", "rotated-digits"):
            return [str(angle) for angle in digits.ANGLES]
        if self.kind != "folder":
            kinds = self.environments or corruptions.KINDS
            return [CLEAN] + [f"{kind}-{severity}" for kind in kinds for severity in range(1, 6)]
        if self.path.exists():
            return list(folders.environments_in(self.path))
        if not (self.downloads and self.environments):
            raise UserError(
                f"There is no folder {self.path}. Correct the dataset's path, or give it "
                "`downloads` and `environments`."
            )
        return self.environments

    def destination(self, download: str) -> Path:
        """The file or folder that a download provides."""
        if self.kind == "rotated-mnist":
            name = download.removesuffix(".gz")
            return digits.find(self.path, name) or self.path / "raw" / download
        if self.kind == "cifar10-c":
            return self.path / ("CIFAR-10-C" if "-C" in download else "cifar-10-batches-py")
        return self.path

    def downloads_for(self, environment: str) -> list[str]:
        if self.kind == "cifar10-c":
            return [name for name in self.downloads if ("-C" in name) == (environment != CLEAN)]
        return list(self.downloads)


class Environment(Settings):
    """Everything needed to build one environment's arrays; `key` names their content."""

    name: str
    dataset: Dataset
    size: int = 0  # side of a folder's images
    raw: bool = False  # list and decode a folder as DomainBed does
    key: str = ""

    def _as_domainbed(self) -> tuple[list[tuple[Path, int]], list[str]]:
        from torchvision.datasets import ImageFolder

        try:
            listed = ImageFolder(folders.environments_in(self.dataset.path)[self.name])
        except FileNotFoundError as error:
            raise UserError(f"DomainBed cannot have read '{self.name}': {error}") from error
        return [(Path(path), label) for path, label in listed.samples], listed.classes

    def catalogue(self, hashes: Hashes) -> Catalogue:
        return _catalogue(self.dataset.path, hashes)

    def _cifar_folder(self) -> Path:
        return self.dataset.destination("" if self.name == CLEAN else "-C")

    def content(self, hashes: Hashes) -> str:
        """A digest of the files behind this environment of a folder or of CIFAR."""
        if self.dataset.kind == "folder":
            if not self.raw:
                return self.catalogue(hashes).content(self.name)
            files, classes = self._as_domainbed()
            return digest(classes, [(hashes.of(path), label) for path, label in files])
        kind, _, severity = self.name.rpartition("-")
        names = cifar.BATCHES if self.name == CLEAN else [f"{kind}.npy", "labels.npy"]
        return digest([hashes.of(self._cifar_folder() / name) for name in names], severity)

    def as_published(self) -> str:
        """Stands for `content` before the download, and after it while the files are untouched."""
        names = self.dataset.downloads_for(self.name)
        return digest([self.dataset.downloads[name].checksum for name in names], self.name)

    def _source(self, hashes: Hashes) -> object:
        dataset = self.dataset
        if dataset.kind == "rotated-digits" or (dataset.kind, self.name) == (
            "corrupted-digits",
            CLEAN,
        ):
            return self.name
        if dataset.kind == "corrupted-digits":
            return self.name, fingerprint(Path(corruptions.__file__))
        if dataset.kind == "rotated-mnist":
            sums = {name.removesuffix(".gz"): d.checksum for name, d in dataset.downloads.items()}
            for name in digits.FILES:
                if path := digits.find(dataset.path, name):
                    sums[name] = hashes.of(path, digits.checksum)
            return self.name, sums
        folder = dataset.path if dataset.kind == "folder" else self._cifar_folder()
        if not folder.exists():
            return self.as_published()
        content = self.content(hashes)
        origin = read_json(folder / ORIGIN) if (folder / ORIGIN).exists() else {}
        return origin.get(content, content)

    def identified(self, hashes: Hashes) -> "Environment":
        key = digest(DATA_VERSION, self.dataset.kind, self.size, self.raw, self._source(hashes))
        return self.model_copy(update={"key": key})

    def open(self, hashes: Hashes) -> tuple[Readable, np.ndarray, list[str]]:
        """Images (uint8, read as N, C, H, W), labels and class names, from the original files."""
        kind, _, severity = self.name.rpartition("-")
        match self.dataset.kind:
            case "rotated-mnist":
                images, labels = digits.read_mnist(self.dataset.path)
                order = np.random.RandomState(0).permutation(len(labels))
                rows = order[digits.ANGLES.index(int(self.name)) :: len(digits.ANGLES)]
                return digits.Rotated(images[rows], int(self.name)), labels[rows], digits.CLASSES
            case "rotated-digits":
                images, labels = digits.read_embedded()
                return digits.Rotated(images, int(self.name)), labels, digits.CLASSES
            case "corrupted-digits":
                images, labels = digits.read_embedded()
                if self.name != CLEAN:
                    images = corruptions.corrupt(images, kind, int(severity))
                return images[:, None], labels, digits.CLASSES
            case "cifar10-c" if self.name == CLEAN:
                return *cifar.read_clean(self._cifar_folder()), cifar.CLASSES
            case "cifar10-c":
                images, labels = cifar.read_corrupted(self._cifar_folder(), kind, int(severity))
                return images, labels, cifar.CLASSES
        if self.raw:
            files, classes = self._as_domainbed()
        else:
            files, classes = self.catalogue(hashes).files(self.name), self.catalogue(hashes).classes
        paths, window = [path for path, _ in files], self.window(hashes)
        decoded = Decoded(paths, self.size, raw=self.raw, window=window, scale_deep=not self.raw)
        return decoded, np.array([label for _, label in files]), classes

    def window(self, hashes: Hashes) -> Range | None:
        """The values that become black and white, if it has deep images."""
        own = self.dataset.kind == "folder" and not self.raw
        return self.catalogue(hashes).windows.get(self.name) if own else None
