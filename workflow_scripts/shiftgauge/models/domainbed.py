"""DomainBed's `model.pkl`, read into this project's networks without executing anything in it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from shiftgauge.data.domainbed import refuse_unsupported
from shiftgauge.errors import UserError
from shiftgauge.models.architecture import Architecture
from shiftgauge.models.networks import Network, initial

RESNETS = {512: "resnet18", 2048: "resnet50"}  # by number of features


def _scalar(dtype: np.dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype).item()


# Drawn hyperparameters are saved as NumPy scalars. Nothing else is let through.
_NUMBERS: list[Any] = [
    *((_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    *(type(np.dtype(kind)) for kind in (np.float64, np.float32, np.int64, np.int32, np.bool_)),
]


def _our_name(name: str) -> str:
    if found := re.fullmatch(r"featurizer\.(conv|bn)(\d)\.(\w+)", name):
        kind, number, rest = found.groups()
        return f"backbone.{3 * int(number) + (-3 if kind == 'conv' else 2)}.{rest}"
    return name.replace("featurizer.network.", "backbone.").replace("classifier.", "head.")


def load(path: Path) -> Network:
    try:
        with torch.serialization.safe_globals(_NUMBERS):
            saved = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a broken file can fail anywhere in the unpickler
        wanted = re.search(r"GLOBAL (\S+)", str(error))
        why = f"loading it would run {wanted[1]}" if wanted else "it is cut off, or something else"
        raise UserError(f"{path} is not a usable checkpoint: {why}. Nothing was run.") from error
    keys = {"model_dict", "model_hparams", "model_input_shape", "model_num_classes"}
    if not isinstance(saved, dict) or keys - saved.keys():
        raise UserError(
            f"{path} is neither a shiftgauge checkpoint nor DomainBed's model.pkl. Build the model "
            "in Python and pass it to shiftgauge.measure or shiftgauge.estimate."
        )
    try:
        refuse_unsupported(saved["model_hparams"])
        state = {
            _our_name(name): tensor
            for name, tensor in saved["model_dict"].items()
            if name.startswith(("featurizer.", "classifier."))
        }
        channels, size, _ = saved["model_input_shape"]
        classes, features = state["head.weight"].shape
        kind: dict[str, Any] = (
            {"width": features // 2} if size == 28 else {"name": RESNETS[features]}
        )
        if size == 28 and state["backbone.9.weight"].shape[:2] != (features, features):
            raise ValueError  # before building a network of whatever width the file claims
        names = [str(number) for number in range(classes)]
        network = initial(
            Architecture(channels=channels, image_size=size, classes=names, **kind), 0
        )
        network.load_state_dict(state)
    except UserError as error:
        raise UserError(f"Cannot use {path}. {error}") from error
    except (KeyError, ValueError, RuntimeError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not DomainBed's digit network or one of its ResNets."
        ) from error
    return network.eval()
