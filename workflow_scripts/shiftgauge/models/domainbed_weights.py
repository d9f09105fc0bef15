"""DomainBed's `model.pkl`, read into this project's networks without executing anything in it."""

import re
from pathlib import Path
from typing import Any

from shiftgauge.data.domainbed_runs import PREDICTS_WITH, refuse_unsupported
from shiftgauge.errors import UserError
from shiftgauge.models.architecture import Architecture
from shiftgauge.models.networks import Network, initial
from shiftgauge.models.state import State, under
from shiftgauge.models.unpickling import unpickled

RESNETS = {512: "resnet18", 2048: "resnet50"}  # by number of features
# The layers of a linear classifier and of a nonlinear one, under our names.
LINEAR = {"": "head"}
NONLINEAR = {"0.": "neck.linear0", "2.": "neck.linear1", "4.": "head"}


def _backbone_name(name: str) -> str:
    if found := re.fullmatch(r"(conv|bn)(\d)\.(\w+)", name):
        kind, number, rest = found.groups()
        return f"backbone.{3 * int(number) + (-3 if kind == 'conv' else 2)}.{rest}"
    return f"backbone.{name.removeprefix('network.')}"


def _network(saved: dict[str, Any], algorithm: str) -> Network:
    featurizer, classifier = (under(saved["model_dict"], part) for part in PREDICTS_WITH[algorithm])
    state: State = {_backbone_name(name): tensor for name, tensor in featurizer.items()}
    layers = LINEAR if "weight" in classifier else NONLINEAR
    for theirs, ours in layers.items():
        state |= {f"{ours}.{kind}": classifier[theirs + kind] for kind in ("weight", "bias")}
    shapes = [state[f"{ours}.weight"].shape for ours in layers.values()]
    (*hidden, classes), features = [out for out, _ in shapes], shapes[0][1]
    channels, size, _ = saved["model_input_shape"]
    kind: dict[str, Any] = {"width": features // 2} if size == 28 else {"name": RESNETS[features]}
    # Before building a network of whatever width the file claims:
    if size == 28 and state["backbone.9.weight"].shape[:2] != (features, features):
        raise ValueError
    if hidden not in ([], [features // 2, features // 4]):
        raise ValueError
    if algorithm == "URM":
        kind["activation"] = saved["model_hparams"]["urm_generator_output"]
    names = [str(number) for number in range(classes)]
    network = initial(
        Architecture(channels=channels, image_size=size, classes=names, hidden=hidden, **kind), 0
    )
    network.load_state_dict(state)
    return network.eval()


def load(path: Path) -> tuple[Network, str]:
    """The network that its algorithm predicts with, and the algorithm's name."""
    saved = unpickled(path)
    keys = {"args", "model_dict", "model_hparams", "model_input_shape", "model_num_classes"}
    if not isinstance(saved, dict) or keys - saved.keys():
        raise UserError(
            f"{path} is neither a shiftgauge checkpoint nor DomainBed's model.pkl. Build the model "
            "in Python, and call shiftgauge.estimate(model, source, target, checkpoints=[files])."
        )
    try:
        algorithm = saved["args"]["algorithm"]
        refuse_unsupported(algorithm, saved["model_hparams"])
        return _network(saved, algorithm), algorithm
    except UserError as error:
        raise UserError(f"Cannot use {path}. {error}") from error
    except (KeyError, ValueError, RuntimeError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path} is not DomainBed's digit network or one of its ResNets."
        ) from error
