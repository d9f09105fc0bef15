"""From images, texts and arrays to a module's inputs. Preprocessing is never guessed."""

import inspect
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F

from shiftgauge.api import arrays
from shiftgauge.api.classes import listed
from shiftgauge.data import decoding
from shiftgauge.errors import UserError
from shiftgauge.models.architecture import DIGITS, HEAD
from shiftgauge.models.loading import Saved

Picture = Path | Image.Image
GIVE_TRANSFORM = "Give `transform`, from a PIL image to the input that the model was trained on"


class Preprocessing:
    """For any torch module. It knows what a timm model stores about itself."""

    def __init__(self, module: nn.Module, transform: Callable[..., Any] | str | None) -> None:
        if not (transform is None or transform == "timm" or callable(transform)):
            raise UserError(f'`transform` must be a function or "timm", not {transform!r}.')
        self.module, self.given = module, transform
        self.stored_for: int | None = None  # the classes that stored preprocessing came with

    @cached_property
    def _timm_config(self) -> Mapping[str, Any]:
        return getattr(self.module, "pretrained_cfg", None) or {}

    @cached_property
    def classes(self) -> list[Any] | None:
        """The names that the model has for its outputs."""
        config = getattr(self.module, "config", None)
        holders = ((self.module, "classes_"), (self.module, "id2label"), (config, "id2label"))
        found = [getattr(holder, name, None) for holder, name in holders]
        found += [self._timm_config.get("label_names"), getattr(self.module, "label_names", None)]
        names = listed(next((each for each in found if each is not None), None))
        # Hugging Face fills in LABEL_0, LABEL_1 and so on where nobody gave names.
        return None if not names or names == [f"LABEL_{i}" for i in range(len(names))] else names

    def refuse_if_stored_for_others(self, classes: int) -> None:
        if self.stored_for not in (None, classes):
            raise UserError(
                f"The model has {classes} outputs, but its stored preprocessing came with weights "
                f"for {self.stored_for}, so it may have been trained with another. {self.advice}"
            )

    advice = f'{GIVE_TRANSFORM}, or transform="timm" if that was timm\'s own.'

    @cached_property
    def transform(self) -> Callable[..., Any]:
        if callable(self.given):
            return self.given
        if "input_size" not in self._timm_config:
            raise UserError(f"This model does not say how it takes images. {GIVE_TRANSFORM}.")
        from timm.data import create_transform, resolve_model_data_config

        if self.given is None:
            self.stored_for = self._timm_config.get("num_classes", 0)
            self.refuse_if_stored_for_others(vars(self.module).get("num_classes", self.stored_for))
        return create_transform(**resolve_model_data_config(self.module))

    @cached_property
    def channels(self) -> int:
        kernels = (weight for weight in self.module.parameters() if weight.dim() == 4)
        first = next(kernels, None)
        return 1 if first is not None and first.shape[1] == 1 else 3

    def opened(self, picture: Picture) -> Image.Image:
        if isinstance(picture, Path):
            return decoding.opened(picture, self.channels)
        return decoding.as_opened(picture, self.channels)

    def in_eight_bits(self, picture: Picture) -> Image.Image:
        """For a library's preprocessing, which cannot take a deep image's stored values."""
        image = self.opened(picture)
        return image if image.mode in ("RGB", "L") else self.opened(decoding.as_shown(image))

    def images(self, pictures: list[Picture]) -> Any:
        transform = self.transform

        def one(picture: Picture) -> np.ndarray:
            image = self.opened(picture) if transform is self.given else self.in_eight_bits(picture)
            try:
                return arrays.as_array(transform(image))
            except (TypeError, ValueError, RuntimeError, AttributeError) as error:
                raise UserError(f"`transform` fails on the image {picture}: {error}") from error

        with ThreadPoolExecutor(4) as threads:
            found = list(threads.map(one, pictures))
        if len(shapes := {x.shape for x in found}) > 1:
            raise UserError(f"`transform` must give one size, but gave {sorted(shapes)[:2]}.")
        return np.stack(found)

    def texts(self, texts: list[str]) -> Any:
        if not callable(self.given):
            raise UserError("For texts, give `transform`: the model's tokenizer.")
        if hasattr(self.given, "pad_token"):  # one of Hugging Face's
            return self.numbers(
                self.given(texts, padding=True, truncation=True, return_tensors="pt")
            )
        return self.numbers(self.given(texts))

    @cached_property
    def _arguments(self) -> list[str]:
        forward: Any = self.module.forward
        if hasattr(forward, "schema"):  # TorchScript
            return [argument.name for argument in forward.schema.arguments]
        return list(inspect.signature(forward).parameters)

    def numbers(self, x: Any) -> Any:
        """An array, a tuple of the module's arguments, or a dict of them by name."""
        if isinstance(x, tuple):
            return tuple(map(arrays.as_array, x))
        if not isinstance(x, Mapping):
            return arrays.as_array(x)
        taken = {name: arrays.as_array(x[name]) for name in x if name in self._arguments}
        if not taken and len(x) != 1:
            raise UserError(
                f"The batches have the keys {list(x)}, but the model takes {self._arguments}."
            )
        if "attention_mask" in x and "attention_mask" not in taken and "kwargs" in self._arguments:
            taken["attention_mask"] = arrays.as_array(x["attention_mask"])
        return taken or arrays.as_array(*x.values())

    def inputs(self, x: Any) -> Any:
        """The module's inputs for one batch."""
        if isinstance(x, list) and x and isinstance(x[0], Picture):
            return self.images(x)
        if isinstance(x, list) and any(isinstance(text, str) for text in x):
            if odd := [text for text in x if not isinstance(text, str)]:
                raise UserError(f"Among the texts is {odd[0]!r}. Drop the rows that have no text.")
            return self.texts(x)
        if not isinstance(x, Mapping | tuple) and len(getattr(x, "shape", ())) < 2:
            raise UserError("Each batch must be a tensor of inputs, or a pair (inputs, labels).")
        return self.numbers(x)


class CheckpointPreprocessing(Preprocessing):
    """For this project's and DomainBed's checkpoints, which take raw pixels."""

    def __init__(self, saved: Saved) -> None:
        if saved.network.architecture.name == HEAD:
            raise UserError(
                "This checkpoint is a head on a study's features, and cannot take raw data. Its "
                "estimate is the study's measure estimated_error."
            )
        super().__init__(saved.network, None)
        self.architecture, self.raw = saved.network.architecture, saved.raw
        self.classes = list(self.architecture.classes)
        self.window = self.architecture.window

    def images(self, pictures: list[Any]) -> Any:
        a = self.architecture
        if isinstance(pictures[0], Path):
            decoded = decoding.Decoded(
                pictures, a.image_size, a.channels, self.raw, window=self.window
            )
            return decoded[np.arange(len(pictures))]
        shown = (decoding.as_shown(image, self.window) for image in pictures)
        return np.stack([decoding.resized(image, a.image_size, a.channels) for image in shown])

    def numbers(self, x: Any) -> Any:
        a, size = self.architecture, self.architecture.image_size
        pixels = arrays.checked_pixels(x, a.channels, size, exact=a.name == DIGITS)
        if pixels.shape[2:] == (size, size):
            return pixels
        return F.interpolate(
            torch.from_numpy(pixels), size, mode="bilinear", antialias=True
        ).numpy()
