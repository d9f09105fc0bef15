"""From image files to pixels: as a viewer shows them, or as torchvision's ImageFolder does."""

import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Lock

import numpy as np
from PIL import Image, ImageFile, ImageOps

from shiftgauge.data import damage, depth
from shiftgauge.data.depth import Range
from shiftgauge.errors import UserError

ImageFile.LOAD_TRUNCATED_IMAGES = True  # VLCS holds cut-off JPEGs

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
FAILURES = (OSError, ValueError, SyntaxError, EOFError, struct.error, Image.DecompressionBombError)
_ONE_SURVEY = Lock()  # or each decoding thread would look for the window by itself


@contextmanager
def _file(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Names the file in any failure to read it."""
    try:
        with Image.open(path, formats=FORMATS) as file:
            yield file
    except UserError:
        raise
    except FAILURES as error:
        raise UserError(f"Cannot read the image {path} ({error}). Fix or remove it.") from error


def _load_whole(path: Path, file: Image.Image) -> None:
    file.load()
    if damage.mostly_missing(path, file):
        raise ValueError("it is cut off or damaged, and most of its pixels are missing")


def _extent(path: Path, file: ImageFile.ImageFile) -> Range | None:
    if depth.is_deep_colour(file):
        return depth.extent(depth.colour_values(path))
    return depth.extent(np.asarray(file)) if depth.is_deep_grey(file) else None


def survey(path: Path) -> tuple[bool, Range | None]:
    """Whether a file looks usable, and its values' range if it is deep. Decodes only if it must."""
    try:
        with _file(path) as file:
            extent = _extent(path, file)
            if not damage.ends_properly(path):
                _load_whole(path, file)
    except UserError:
        return False, None
    return True, extent


def window_of(paths: Sequence[Path]) -> Range | None:
    """The values that become black and white in these files' deep images; None without any."""
    extent = depth.joined(survey(path)[1] for path in paths)
    return depth.window(*extent) if extent else None


def opened(path: Path, channels: int = 3) -> Image.Image:
    """The image as ImageFolder gives it, but grey for one channel, and as stored if deep grey."""
    with _file(path) as file:
        _load_whole(path, file)
        return as_opened(file, channels)


def as_opened(image: Image.Image, channels: int) -> Image.Image:
    if depth.is_deep_grey(image):
        return image.copy()
    return image.convert("L" if channels == 1 else "RGB")


def resized(image: Image.Image, size: int, channels: int) -> np.ndarray:
    """Pixels of shape (channels, size, size)."""
    image = image.convert("L" if channels == 1 else "RGB")
    image = image.resize((size, size), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _scaled(image: Image.Image, values: np.ndarray, window: Range) -> Image.Image:
    """`image` with its stored `values` in 8 bits."""
    scaled = Image.fromarray(depth.eight_bits(values, window))
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    scaled.info = {key: value for key, value in image.info.items() if key != "transparency"}
    return scaled


def as_shown(image: Image.Image, window: Range | None = None) -> Image.Image:
    """Any image as upright 8-bit RGB, white where it is transparent. `image` is left as it is."""
    if depth.is_deep_grey(image):
        image = _scaled(image, np.asarray(image), window or depth.lone_window(image))
    return _upright_on_white(image.copy()).convert("RGB")


def shown(path: Path, window: Range | None = None) -> Image.Image:
    with _file(path) as file:
        _load_whole(path, file)
        return as_shown(file, window)


def _upright_on_white(image: Image.Image) -> Image.Image:
    # Pillow turns the pixels and then rewrites the tags, which can fail in any way if one is odd.
    with suppress(Exception):
        ImageOps.exif_transpose(image, in_place=True)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


@dataclass(frozen=True)
class Decoded:
    """Image files, decoded and resized to a square as they are read."""

    paths: Sequence[Path]
    size: int
    channels: int = 3
    raw: bool = False  # as DomainBed: no EXIF rotation or transparency, and any cut-off file loads
    window: Range | None = None  # of deep images; by default, found from all of `paths`
    scale_deep: bool = True  # false leaves them to Pillow, which clips grey at 255

    def __len__(self) -> int:
        return len(self.paths)

    @cached_property
    def _window(self) -> Range:
        return self.window or window_of(self.paths) or depth.FULL

    def _eight_bits(self, path: Path, file: Image.Image, colour: bool) -> Image.Image:
        with _ONE_SURVEY:
            window = self._window
        if colour and window == depth.FULL:
            return file  # Pillow has done just this
        values = depth.colour_values(path) if colour else np.asarray(file)
        if np.mean(values > 2 * window[1] - window[0]) > 0.5:
            raise UserError(
                f"The values of {path} reach {values.max():g}, but the model was trained on images "
                f"from {window[0]:g} to {window[1]:g}. Convert the files to that range."
            )
        return _scaled(file, values, window)

    def decode(self, row: int) -> np.ndarray:
        path = self.paths[row]
        with _file(path) as file:
            image: Image.Image = file
            colour = depth.is_deep_colour(file)
            if not self.raw:
                _load_whole(path, file)
            if self.scale_deep and (colour or depth.is_deep_grey(file)):
                image = self._eight_bits(path, file, colour)
            if not self.raw:
                image = _upright_on_white(image)
            return resized(image, self.size, self.channels)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        with ThreadPoolExecutor(4) as threads:
            return np.stack(list(threads.map(self.decode, rows)))
