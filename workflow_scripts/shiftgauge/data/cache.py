"""Environments decoded once, into arrays that jobs map into memory."""

from pathlib import Path

import numpy as np

from shiftgauge.data.depth import Range
from shiftgauge.data.images import Images, Part
from shiftgauge.data.kinds.base import Opened
from shiftgauge.errors import UserError
from shiftgauge.files import atomic, read_json, write_json
from shiftgauge.progress import progress

BLOCK = 256


def write(path: Path, opened: Opened) -> None:
    """Write the pixels to `path` (.npy) and the labels beside them (.json)."""
    images, labels, classes, window = opened
    first = images[np.arange(1)]
    shape = (len(images), *first.shape[1:])
    listed = {"classes": classes, "labels": labels.tolist(), "window": window}
    write_json(path.with_suffix(".json"), listed)
    # Plain writes: a full disk under a memory map is a crash, not an error.
    with atomic(path) as temporary, temporary.open("wb") as file:
        header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        with progress("reading", len(images)) as bar:
            for rows in np.array_split(np.arange(len(images)), -(-len(images) // BLOCK)):
                file.write(images[rows].tobytes())
                bar.update(len(rows))


def read(path: Path) -> tuple[Part, list[str]]:
    """An environment and its class names."""
    try:
        pixels = np.load(path, mmap_mode="r").view(np.ndarray)
    except (ValueError, EOFError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it and run again.") from error
    listed = read_json(path.with_suffix(".json"))
    return Part(Images.of(pixels), np.array(listed["labels"])), listed["classes"]


def window(path: Path) -> Range | None:
    """The values that became black and white, if the environment has deep images."""
    found = read_json(path.with_suffix(".json")).get("window")
    return (found[0], found[1]) if found else None
