"""Torch models: one pass over the data, keeping all scores and perhaps a sample of the rest."""

import os
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from shiftgauge import gpu_check
from shiftgauge.api import arrays
from shiftgauge.api.batches import batches, length, rows_of
from shiftgauge.api.data import Data
from shiftgauge.api.outputs import Outputs
from shiftgauge.api.runners import Options, huggingface
from shiftgauge.api.runners.copying import copy_of, random_state_kept, unwrapped
from shiftgauge.api.runners.preprocessing import CheckpointPreprocessing, Preprocessing
from shiftgauge.api.runners.reservoir import Reservoir
from shiftgauge.data import decoding, table_files
from shiftgauge.device import default_device, is_out_of_memory
from shiftgauge.errors import Missing, UserError
from shiftgauge.measures.classifier import Classifier, full_precision
from shiftgauge.models.loading import Saved, load
from shiftgauge.models.state import fitted, read_state

TEXTS_AT_ONCE = 32


def device_of(device: Any) -> torch.device:
    try:
        place = torch.device(device or default_device())
        torch.empty(0, device=place)
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"The device '{device}' is not available here. Use cpu.") from error
    if place.type == "cuda" and (problem := gpu_check.check(place.index or 0).problem):
        raise UserError(f"{problem}\nOr use the device cpu.")
    return place


def _opened(model: Any, options: Options) -> tuple[nn.Module | Saved, Any, Any]:
    """A module of our own to work on, its transform, and its device."""
    transform, device = options.transform, options.device
    if isinstance(model, str | os.PathLike):
        path = Path(model).expanduser()
        is_folder = (path / "config.json").is_file()
        return huggingface.from_folder(path) if is_folder else load(path), transform, device
    if huggingface.is_pipeline(model):
        model, processor = huggingface.from_pipeline(model)
        transform = transform or processor
    if not isinstance(model, nn.Module):
        raise UserError(
            f"Cannot run a {type(model).__name__}. Give a torch module, a Hugging Face pipeline, "
            "anything with predict_proba, or a checkpoint's path; or None, with saved outputs."
        )
    if any(isinstance(m, torch.fx.GraphModule) and "eval" in vars(m) for m in model.modules()):
        raise UserError(
            "A module from torch.export cannot be put in evaluation mode. Give the module that "
            "it was exported from; or None, with its saved outputs."
        )
    own = copy_of(unwrapped(model), share_weights=options.weights is None)
    if options.weights is not None:
        path = Path(options.weights).expanduser()
        own.load_state_dict(fitted(read_state(path), own, str(path)))
    return own, transform, device or next(own.parameters(), torch.empty(0)).device


def _texts_of(frame: Any, by: Any) -> Any:
    """A table's one column of text, or else its numbers."""
    frame = frame.drop(columns=by, errors="ignore") if isinstance(by, str) else frame
    texts = [column for column in frame if frame[column].dtype.kind == "O"]
    texts = [column for column in texts if column in ("text", "sentence")] or texts
    if len(texts) > 1:
        raise UserError(f"The table has several columns of text, {texts}. Name the input 'text'.")
    return frame[texts[0]].tolist() if texts else frame.to_numpy(np.float32)


class ModuleRunner:
    """Works on a copy of the model, so the caller's own comes back unchanged."""

    def __init__(self, model: Any, options: Options) -> None:
        with random_state_kept():
            own, transform, device = _opened(model, options)
        self.model = Classifier(own, device_of(device), options.features, options.batch_size)
        self.options = options
        self.preprocessing: Preprocessing
        if isinstance(own, Saved):
            self.preprocessing = CheckpointPreprocessing(own)
        elif huggingface.is_model(own):
            self.preprocessing = huggingface.HuggingFacePreprocessing(own, transform)
        else:
            self.preprocessing = Preprocessing(own, transform)
        self.lacks: dict[str, str] = {}  # needs of measures that cannot be met, and why

    def _in_pieces(self, inputs: Any, with_features: bool) -> list[tuple[Any, list[np.ndarray]]]:
        """A batch cut to the size that the model runs best at: each piece, and what it gives."""
        if isinstance(inputs, np.ndarray):
            size = self.model.size_for(inputs[:1])
        else:
            size = self.options.batch_size or TEXTS_AT_ONCE
        size = max(1, size // self.model.squeeze)
        pieces = (rows_of(inputs, slice(at, at + size)) for at in range(0, length(inputs), size))
        return [(piece, self._run(piece, with_features)) for piece in pieces]

    def _run(self, inputs: Any, with_features: bool) -> list[np.ndarray]:
        """Scores, and features if they are wanted and can be had."""
        count = length(inputs)
        # A model that squeezes its output would drop the batch axis of a single row.
        inputs = rows_of(inputs, [0, 0]) if count == 1 else inputs
        try:
            x = self.model.prepare(inputs)
            found: tuple[torch.Tensor, ...] = ()
            if with_features and "features" not in self.lacks:
                try:
                    found = self.model.outputs(x, raw=True)
                except Missing as missing:
                    self.lacks["features"] = str(missing)
            # Copies: the model may reuse a tensor, and many small ones fragment the heap.
            found = found or (self.model.scores(x),)
            return [arrays.as_array(each)[:count].copy() for each in found]
        except UserError:
            raise
        except (RuntimeError, TypeError, ValueError, AssertionError, IndexError) as error:
            if is_out_of_memory(error):
                raise
            kind = (
                f"{inputs.dtype} inputs of shape {inputs.shape[1:]}"
                if hasattr(inputs, "shape")
                else "its inputs"
            )
            raise UserError(f"The model rejects {kind}: {error}") from error

    def _arranged(self, data: Data, may_sort: bool) -> tuple[Any, np.ndarray | None]:
        """The inputs, and their order if it was changed. Texts of like length need less padding."""
        inputs = (
            _texts_of(data.inputs, self.options.by)
            if table_files.is_table(data.inputs)
            else data.inputs
        )
        if type(inputs).__name__ == "Series" or (
            isinstance(inputs, np.ndarray) and inputs.dtype.kind in "OUT"
        ):
            inputs = inputs.tolist()
        if not isinstance(inputs, list) or not inputs:
            return inputs, None
        if isinstance(self.preprocessing, CheckpointPreprocessing) and isinstance(inputs[0], Path):
            # One window for source and target, so that a darker target stays darker.
            self.preprocessing.window = self.preprocessing.window or decoding.window_of(inputs)
        if may_sort and all(isinstance(text, str) for text in inputs):
            order = np.argsort([len(text) for text in inputs], kind="stable")
            return [inputs[row] for row in order], order
        return inputs, None

    def outputs(self, data: Data, reservoir: Reservoir | None = None) -> Outputs:
        """`reservoir` gets a sample of the inputs and the features."""
        (inputs, order), scores, labels = self._arranged(data, reservoir is None), [], []
        precision = full_precision() if reservoir else nullcontext()
        with torch.no_grad(), random_state_kept(self.model.device), precision:
            for batch, given in batches(inputs, self.options.batch_size):
                labels += [] if given is None else [np.array(arrays.as_array(given), ndmin=1)]
                work = partial(self._in_pieces, self.preprocessing.inputs(batch), bool(reservoir))
                for x, (z, *features) in self.model.within_memory(work):
                    self.preprocessing.refuse_if_stored_for_others(z.shape[1])
                    scores.append(z)
                    if reservoir:
                        kept = {"features": features[0]} if features else {}
                        reservoir.add(len(z), kept | self._usable_inputs(x))
        if not scores:
            raise UserError(f"{data.about.name.capitalize()} holds no examples.")
        joined, about = np.concatenate(scores), data.about
        if labels and data.labelled and about.labels is None:
            about = replace(about, labels=np.concatenate(labels))
        return Outputs(
            about,
            joined if order is None else joined[np.argsort(order)],
            self.preprocessing.classes,
            from_network=True,
        )

    def _usable_inputs(self, x: Any) -> dict[str, np.ndarray]:
        if isinstance(x, np.ndarray) and (x.dtype.kind == "f" or self.model.saved):
            return {"images": x}
        self.lacks["model"] = "needs a model whose input is one tensor of floats"
        return {}
