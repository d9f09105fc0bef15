"""How much of a cut-off image is missing. Pillow fills the gap and does not say."""

from pathlib import Path

import numpy as np
from PIL import Image

JPEG_SCAN, JPEG_END, PNG_END = b"\xff\xda", b"\xff\xd9", b"IEND\xaeB`\x82"
GIF_END = b"\0;"


def ends_properly(path: Path) -> bool:
    """Whether it is a JPEG or PNG with its last bytes in place."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(PNG_END)))
        return file.read().endswith((JPEG_END, PNG_END))


def mostly_missing(path: Path, image: Image.Image) -> bool:
    """`image` is the file as Pillow loaded it."""
    # A gap of over half covers the middle, or every other row of it if the file is interlaced.
    jpeg, middle = image.format in ("JPEG", "MPO"), image.height // 2
    rows = np.asarray(image.crop((0, middle, image.width, min(middle + 2, image.height))))
    if not _blank_rows(rows, jpeg).any():
        return False
    if jpeg:
        content = path.read_bytes()
        cut_off = content.rfind(JPEG_END) < content.rfind(JPEG_SCAN)
        return cut_off and bool(_blank_rows(np.asarray(image), jpeg).mean() > 0.5)
    if image.format == "GIF" and path.read_bytes().endswith(GIF_END):
        return False  # a whole one need not cover its canvas
    differs = np.atleast_3d(_on_another_background(path) != np.asarray(image))
    return bool(differs.any(2).mean() > 0.5)


def _on_another_background(path: Path) -> np.ndarray:
    """The pixels, with 1 instead of 0 wherever the decoder wrote nothing."""
    with Image.open(path) as file:
        allocate = file.load_prepare

        def allocate_and_fill() -> None:
            allocate()
            if not getattr(file, "map", None):  # only a whole file is mapped into memory
                file.im = Image.new(file.im.mode, file.im.size, 1).im

        file.load_prepare = allocate_and_fill  # type: ignore[method-assign]
        file.load()
        return np.asarray(file)


def _blank_rows(pixels: np.ndarray, jpeg: bool) -> np.ndarray:
    """The gap is mid-grey in a JPEG, and zero in other formats."""
    blank = (pixels == 127) | (pixels == 128) if jpeg else pixels == 0
    return blank.reshape(len(pixels), -1).all(1)
