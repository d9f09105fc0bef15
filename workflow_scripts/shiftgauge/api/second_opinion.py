"""The probe that gives a second opinion on images."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from shiftgauge.api.data import Data
from shiftgauge.api.runners.copying import random_state_kept
from shiftgauge.api.runners.modules import device_of
from shiftgauge.data import decoding
from shiftgauge.errors import Missing, UserError
from shiftgauge.measures.estimator.pipeline import Probe, rows_to_read
from shiftgauge.measures.estimator.probe import LinearProbe
from shiftgauge.models.encoder import Encoder

DEFAULT_ENCODER = "facebook/dinov2-small"
MOST_IMAGES = 2000  # a side
AT_ONCE = 16


class SecondOpinion:
    """Fitted once on the `rows` of the source that are read. Raises `Missing` if it cannot be."""

    def __init__(
        self,
        reference: str | os.PathLike,
        source: Data,
        rows: np.ndarray,
        labels: np.ndarray,
        classes: int,
        device: Any,
    ) -> None:
        self.name = DEFAULT_ENCODER if reference == "auto" else os.path.expanduser(reference)  # noqa: PTH111 (it may be no path)
        self.places, self.classes = rows_to_read(len(rows), classes, MOST_IMAGES), classes
        rows = rows[self.places]
        if not LinearProbe.can_fit(labels[rows]):
            raise Missing("the source has too few images or classes for a probe")
        with random_state_kept():
            self.encoder = Encoder(self.name, device_of(device))
        if self.encoder.takes_text:
            raise UserError(f"{self.name} encodes texts. Give an image encoder as `reference`.")
        self.window: tuple[float, float] | None = None
        self.probe = LinearProbe(self._features(source, rows), labels[rows], classes)

    def _shown(self, picture: Path | Image.Image) -> Image.Image:
        if isinstance(picture, Path):
            return decoding.shown(picture, self.window)
        return decoding.as_shown(picture, self.window)

    def _features(self, data: Data, rows: np.ndarray) -> np.ndarray:
        assert data.image
        if not self.window and isinstance(data.image(0), Path):
            self.window = decoding.window_of([Path(str(data.image(row))) for row in rows])
        found = []
        with tqdm(
            desc=f"Encoding {data.about.name}", total=len(rows), unit=" images", delay=1
        ) as bar:
            for start in range(0, len(rows), AT_ONCE):
                some = rows[start : start + AT_ONCE].tolist()
                found.append(self.encoder([self._shown(data.image(row)) for row in some]))
                bar.update(len(some))
        return np.concatenate(found)

    def on(self, target: Data, rows: np.ndarray) -> Probe:
        places = rows_to_read(len(rows), self.classes, MOST_IMAGES)
        reading = self.probe.read(self._features(target, rows[places]))
        return Probe(self.probe.source, reading, self.places, places)
