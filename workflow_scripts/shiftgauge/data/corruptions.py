"""Corrupted digits: ten kinds of shift at five severities, from SciPy, Pillow and NumPy."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image

from shiftgauge.files import seed_of

Rng = np.random.Generator


def _each(x: np.ndarray, change: Callable[[Image.Image], Image.Image]) -> np.ndarray:
    digits = (x * 255).round().astype(np.uint8)
    return np.stack([np.asarray(change(Image.fromarray(digit))) for digit in digits]) / 255


def _affine(x: np.ndarray, matrix: list[list[float]]) -> np.ndarray:
    about_centre = np.column_stack([matrix, 14 - np.dot(matrix, [14, 14])]).ravel().tolist()
    kind, resample = Image.Transform.AFFINE, Image.Resampling.BILINEAR
    return _each(x, lambda digit: digit.transform(digit.size, kind, about_centre, resample))


def as_jpeg(image: Image.Image, quality: int) -> Image.Image:
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(buffer)


def pixelated(image: Image.Image, size: int) -> Image.Image:
    small = image.resize((size, size), Image.Resampling.BOX)
    return small.resize(image.size, Image.Resampling.NEAREST)


def _blur(x: np.ndarray, sigma: float) -> np.ndarray:
    from scipy import ndimage

    return ndimage.gaussian_filter(x, (0, sigma, sigma))


def _elastic(x: np.ndarray, pixels: float, rng: Rng) -> np.ndarray:
    from scipy import ndimage

    where = np.indices(x.shape, float)
    for axis in (1, 2):
        field = _blur(rng.normal(size=x.shape), 3)
        where[axis] += pixels * field / field.std()
    return ndimage.map_coordinates(x, where, order=1)


def _occlude(x: np.ndarray, size: int, rng: Rng) -> np.ndarray:
    offset = np.arange(28) - rng.integers(4, 25 - size, (2, len(x), 1))
    covered: np.ndarray = (offset >= 0) & (offset < size)
    rows, columns = covered
    return x * ~(rows[:, :, None] & columns[:, None, :])


# Each takes images in [0, 1], a severity from 1 to 5 and a generator.
KINDS: dict[str, Callable[[np.ndarray, int, Rng], np.ndarray]] = {
    "noise": lambda x, s, rng: x + rng.normal(0, 0.05 * s, x.shape),
    "impulse": lambda x, s, rng: np.where(rng.random(x.shape) < 0.012 * s, 1 - x, x),
    "blur": lambda x, s, rng: _blur(x, 0.3 + 0.3 * s),
    "pixelate": lambda x, s, rng: _each(x, lambda d: pixelated(d, (22, 18, 14, 11, 8)[s - 1])),
    "jpeg": lambda x, s, rng: _each(x, lambda d: as_jpeg(d, (25, 12, 7, 4, 1)[s - 1])),
    "rotate": lambda x, s, rng: _each(x, lambda d: d.rotate(10 * s, Image.Resampling.BICUBIC)),
    "shear": lambda x, s, rng: _affine(x, [[1, 0.2 * s], [0, 1]]),
    "shrink": lambda x, s, rng: _affine(x, [[1 + 0.15 * s, 0], [0, 1 + 0.15 * s]]),
    "elastic": lambda x, s, rng: _elastic(x, 0.5 * s, rng),
    "occlude": lambda x, s, rng: _occlude(x, 3 + 2 * s, rng),
}


def corrupt(digits: np.ndarray, kind: str, severity: int) -> np.ndarray:
    """Corrupt uint8 digits (N, 28, 28), the same way on every call."""
    changed = KINDS[kind](digits / 255, severity, np.random.default_rng(seed_of(kind, severity)))
    return (changed.clip(0, 1) * 255).round().astype(np.uint8)
