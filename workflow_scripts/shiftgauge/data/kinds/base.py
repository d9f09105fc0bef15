"""What every kind of dataset provides."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shiftgauge.data import splits
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.images import Readable
from shiftgauge.errors import UserError, unknown
from shiftgauge.files import digest, read_json, write_json

if TYPE_CHECKING:
    from shiftgauge.data.datasets import Dataset, Environment

Condition = tuple[str, ...]  # the held-out environments
CLEAN = "clean"  # the one source environment of a dataset of corruptions
ORIGIN = ".shiftgauge-origin.json"  # in a downloaded folder: its contents as they arrived


class Opened(NamedTuple):
    images: Readable  # uint8 (N, C, H, W); or texts; or D numbers as float32 (N, D, 1, 1)
    labels: np.ndarray
    classes: list[str]
    window: tuple[float, float] | None = None  # black and white, if it has deep images


class Shape(NamedTuple):
    """Roughly how large a dataset is."""

    side: int
    channels: int
    rows: int  # per environment
    classes: int = 10


class Kind(ABC):
    inputs = "images"  # or "texts", or "numbers"
    resizes = False  # whether the study's `image_size` applies
    corrupted = False  # whether it is one clean source and many corrupted test sets
    archived = True  # whether its downloads are archives, to be unpacked

    def __init__(self, dataset: "Dataset") -> None:
        self.dataset = dataset

    @abstractmethod
    def names(self) -> list[str]:
        """The environments."""

    @abstractmethod
    def identity(self, environment: "Environment", hashes: Hashes) -> object:
        """Anything that changes just when the environment's inputs or labels do."""

    @abstractmethod
    def open(self, environment: "Environment", hashes: Hashes) -> Opened:
        """The environment, from the original files."""

    @abstractmethod
    def shape(self, image_size: int) -> Shape: ...

    def roles(self, key: str, size: int, split: int) -> splits.Roles:
        """How the environment with this key is cut up."""
        return splits.halves(key, size, split)

    def conditions(self, given: Sequence[Sequence[str]]) -> dict[Condition, str]:
        """Each condition with its name. By default, every single environment and every pair."""
        names = self.names()
        every = (c for n in (1, 2) if n < len(names) for c in itertools.combinations(names, n))
        for held_out in given:
            if extra := set(held_out) - set(names):
                raise unknown("environment", min(extra), names)
            if not 0 < len(set(held_out)) < len(names):
                raise UserError(
                    f"The condition {held_out} must hold out some, not all, of {names}."
                )
        chosen = (tuple(n for n in names if n in held_out) for held_out in given or every)
        return {condition: "+".join(condition) for condition in chosen}

    def check(self, conditions: Iterable[Condition], hashes: Hashes) -> None:  # noqa: B027
        """Refuse what is bound to fail, before any job runs."""

    def destination(self, download: str) -> Path:
        """The file or folder that a download provides."""
        return self.dataset.path

    def downloads_for(self, environment: str) -> list[str]:
        return list(self.dataset.downloads)

    def unpacked(self, download: str, folder: Path) -> None:  # noqa: B027
        """Called with a download's contents, before they move to their destination."""


class Corruptions(Kind):
    """One clean source, and test sets of several corruptions at five severities."""

    corrupted = True
    corruptions: Sequence[str] = ()

    def names(self) -> list[str]:
        chosen = self.dataset.environments or self.corruptions
        return [CLEAN] + [f"{name}-{severity}" for name in chosen for severity in range(1, 6)]

    def conditions(self, given: Sequence[Sequence[str]]) -> dict[Condition, str]:
        if given:
            raise UserError(f"This dataset always trains on '{CLEAN}'. Remove `conditions`.")
        return {tuple(self.names()[1:]): "corrupted"}


class Downloaded(Kind):
    """Files that keep one identity before their download and after it, until they are edited."""

    @abstractmethod
    def folder(self, environment: str) -> Path:
        """Where the download that holds an environment is unpacked."""

    @abstractmethod
    def content(self, environment: str, folder: Path, hashes: Hashes) -> str:
        """A digest of the environment's files in such a folder."""

    def _as_published(self, environment: str) -> str:
        names = self.downloads_for(environment)
        return digest([self.dataset.downloads[name].checksum for name in names], environment)

    def _known_as(self, content: str, folder: Path) -> str:
        origin = read_json(folder / ORIGIN) if (folder / ORIGIN).exists() else {}
        return origin.get(content, content)

    def identity(self, environment: "Environment", hashes: Hashes) -> object:
        if not (folder := self.folder(environment.name)).exists():
            return self._as_published(environment.name)
        return self._known_as(self.content(environment.name, folder, hashes), folder)

    def unpacked(self, download: str, folder: Path) -> None:
        names, hashes = [n for n in self.names() if download in self.downloads_for(n)], Hashes()
        origin = {self.content(name, folder, hashes): self._as_published(name) for name in names}
        write_json(folder / ORIGIN, origin)
