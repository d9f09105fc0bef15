"""Image folders as people have them: listing and decoding."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFile, ImageOps

from shiftgauge.errors import UserError, unknown

ImageFile.LOAD_TRUNCATED_IMAGES = True  # VLCS holds cut-off JPEGs

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
# HEIC cannot be decoded, but listing it gets such a file named rather than passed over.
ENDINGS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
ENDINGS |= {".ppm", ".pgm", ".avif", ".heic"}


def name_of(path: Path) -> str:
    """A name with its accents in one form, whichever system wrote it."""
    return unicodedata.normalize("NFC", path.name)


def _visible(folder: Path) -> list[Path]:
    try:
        entries = sorted(folder.iterdir(), key=name_of)
    except OSError as error:
        raise UserError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    return [p for p in entries if p.name[0] != "." and p.name not in ("__MACOSX", "@eaDir")]


def subfolders(folder: Path) -> dict[str, Path]:
    return {name_of(path): path for path in _visible(folder) if path.is_dir()}


def images_in(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every image at any depth. Links are followed, except back up the tree."""
    if (real := folder.resolve()) in above:
        return
    for path in _visible(folder):
        if path.is_dir():
            yield from images_in(path, (*above, real))
        elif path.suffix.lower() in ENDINGS:
            yield path


def environments_in(root: Path) -> dict[str, Path]:
    """The environment folders, below any single wrapping folder such as `kfold/`."""
    found = subfolders(root)
    for _ in range(3):
        if len(found) == 1:
            found = subfolders(*found.values())
    if len(found) < 2:
        raise UserError(f"{root} must hold two or more environments: <environment>/<class>/<image>")
    return found


def classes_in(folders: Sequence[Path]) -> list[str]:
    """One sorted list for all environments, so that a missing class shifts no label."""
    found = (item for folder in folders for item in subfolders(folder).items())
    return sorted({name for name, path in found if any(images_in(path))})


def labelled(folder: Path, classes: Sequence[str]) -> list[tuple[Path, int]]:
    """The images of `<class>/<image>`, each with its class's place in `classes`."""
    for path in _visible(folder):
        if path.suffix.lower() in ENDINGS and not path.is_dir():
            raise UserError(f"{path} has no class. Move it into a folder named after its class.")
    label = {name: index for index, name in enumerate(classes)}
    found = []
    for name, subfolder in subfolders(folder).items():
        for path in images_in(subfolder):
            if name not in label:
                raise unknown(f"class in {folder}:", name, classes)
            found.append((path, label[name]))
    if not found:
        raise UserError(f"{folder} holds no images. Expected <class>/<image> inside it.")
    return found


def _as_shown(image: Image.Image) -> Image.Image:
    """Upright, 8 bits a channel, and white where it is transparent."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) / 257).round().astype(np.uint8))
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


@dataclass(frozen=True)
class Decoded:
    """Image files, decoded and resized to a square as they are read."""

    paths: Sequence[Path]
    size: int
    channels: int = 3
    raw: bool = False  # ignore EXIF rotation and transparency, as DomainBed does
    transform: Callable[[Image.Image], Any] | None = None  # takes the place of resizing

    def __len__(self) -> int:
        return len(self.paths)

    def decode(self, row: int) -> np.ndarray:
        path = self.paths[row]
        try:
            with Image.open(path, formats=FORMATS) as file:
                image = file if self.raw else _as_shown(file)
                image = image.convert("L" if self.channels == 1 else "RGB")
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise UserError(f"Cannot read the image {path} ({error}). Fix or remove it.") from error
        if self.transform:
            return np.asarray(self.transform(image))
        image = image.resize((self.size, self.size), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        with ThreadPoolExecutor(4) as threads:
            return np.stack(list(threads.map(self.decode, rows)))
