"""Deep images, which have over 8 bits a channel, and the range of their values that is shown.

A file does not say how many of its bits are in use: 12-bit data usually comes in 16-bit files. So
the range is found from many images together. One per image would erase differences in brightness.
"""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile

Range = tuple[float, float]  # lowest and highest value; of a window, black and white
FULL: Range = (0, 65535)
# Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
OTHER_ORDER = {
    f"{mode};16{order}": f"{mode};16{other}"
    for mode in ("RGB", "RGBA")
    for order, other in ("BL", "LB", "NB" if np.little_endian else "NL")
}


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def is_deep_colour(file: ImageFile.ImageFile) -> bool:
    """Ask before the pixels are loaded."""
    arguments = file.tile[0].args if file.tile else None
    return (arguments[0] if isinstance(arguments, tuple) else arguments) in OTHER_ORDER


def colour_values(path: Path) -> np.ndarray:
    """The stored red, green and blue of a 16-bit colour file."""
    with Image.open(path) as high, Image.open(path) as low:
        for index, tile in enumerate(low.tile):
            if isinstance(tile.args, tuple):
                low.tile[index] = tile._replace(args=(OTHER_ORDER[tile.args[0]], *tile.args[1:]))
            else:
                low.tile[index] = tile._replace(args=OTHER_ORDER[str(tile.args)])
        return (np.asarray(high, np.uint16) * 256 + np.asarray(low))[..., :3]


def extent(values: np.ndarray) -> Range:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def joined(extents: Iterable[Range | None]) -> Range | None:
    found = [each for each in extents if each]
    return (min(low for low, _ in found), max(high for _, high in found)) if found else None


def _bits(low: float, high: float) -> int:
    """The depth that holds these values: an even number, or 1 for values up to 1."""
    largest = math.ceil(max(-low, high))
    return 1 if largest <= 1 else (largest.bit_length() + 1) // 2 * 2


def window(low: float, high: float) -> Range:
    """The whole range of the values' depth, unless they are signed or sit in a sliver of it."""
    white = 2 ** _bits(low, high) - 1
    if low < 0 or (255 <= high - low < white / 8 and low > high / 2):
        return low, max(high, low + 1e-6)
    return 0, white


def windows(extents: Mapping[str, Range | None]) -> dict[str, Range]:
    """The window of each environment with deep images.

    They share one, so that a darker environment stays darker. One whose depth is 4 or more bits
    less comes from another kind of sensor, and would keep only 16 greys: it starts a new group.
    """
    deep = {name: each for name, each in extents.items() if each}
    found: dict[str, Range] = {}
    while deep:
        most = max(_bits(*each) for each in deep.values())
        group = {name: deep.pop(name) for name in list(deep) if _bits(*deep[name]) > most - 4}
        found |= dict.fromkeys(group, window(*joined(group.values()) or FULL))
    return found


def lone_window(image: Image.Image) -> Range:
    """For an image without companions: depths far apart, so that similar images get the same."""
    low, high = extent(np.asarray(image))
    whites = (4095, 65535) if image.mode.startswith("I;16") else (1, 255, 4095, 65535)
    return next(((0, white) for white in whites if 0 <= low <= high <= white), window(low, high))


def eight_bits(values: np.ndarray, shown: Range) -> np.ndarray:
    black, white = shown
    values = np.nan_to_num(values.astype(np.float64), nan=black).clip(black, white)
    return ((values - black) / ((white - black) / 255)).round().astype(np.uint8)
