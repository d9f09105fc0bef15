"""State dicts as trainers save them: nested in a checkpoint, and with prefixes on their names."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from shiftgauge.errors import UserError
from shiftgauge.models.unpickling import unpickled

State = dict[str, Tensor]
NESTS = ("state_dict", "model_state_dict", "model", "model_state", "model_dict", "net", "module")
WRAPPERS = ("_orig_mod", "module")  # what torch.compile and DataParallel put into names


def is_safetensors(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(9)[8:] == b"{" or path.suffix == ".safetensors"
    except OSError as error:
        raise UserError(f"Cannot read the checkpoint {path}: {error.strerror}.") from error


def _flat(saved: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    if isinstance(saved, Tensor):
        yield prefix.removesuffix("."), saved
    elif isinstance(saved, Mapping):
        for key, value in saved.items():
            yield from _flat(value, f"{prefix}{key}.")


def _unnested(saved: Any) -> State:
    """The weights under a usual key. Any other key that they are under becomes a prefix."""
    if isinstance(saved, Mapping):
        for key in NESTS:
            if isinstance(saved.get(key), Mapping) and (found := _unnested(saved[key])):
                return found
        return dict(_flat(saved))
    return {}


def read_state(path: Path) -> State:
    """The weights in a safetensors file or a file from `torch.save`. Nothing in it is executed."""
    try:
        state = _unnested(
            safetensors.torch.load_file(path) if is_safetensors(path) else unpickled(path)
        )
    except SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or save it again.") from error
    if not state:
        raise UserError(f"{path} holds no weights. Save the model's state_dict() in it.")
    return state


def _unwrapped(names: Collection[str]) -> dict[str, str]:
    """The names by their form without wrappers, unless that makes two of them one."""
    plain = {".".join(p for p in name.split(".") if p not in WRAPPERS): name for name in names}
    return plain if len(plain) == len(names) else {name: name for name in names}


def under(state: State, prefix: str) -> State:
    """The tensors whose names have this prefix, without it."""
    return {name[len(prefix) :]: state[name] for name in state if name.startswith(prefix)}


def stripped(state: State, wanted: Collection[str], what: str) -> State:
    """The tensors under the prefix that gives most of the `wanted` names, without that prefix.

    If none gives any, the prefix is the one that all names share.
    """
    state = {plain: state[name] for plain, name in _unwrapped(state).items()}
    starts = {name: [0, *(dot.end() for dot in re.finditer(r"\.", name))] for name in state}
    counts = Counter(name[:i] for name in state for i in starts[name] if name[i:] in wanted)
    if not counts:
        shared = Counter(name[:i] for name in state for i in starts[name])
        return under(state, max((p for p in shared if shared[p] == len(state)), key=len))
    best = sorted(prefix for prefix in counts if counts[prefix] == max(counts.values()))
    first, *others = (under(state, prefix) for prefix in best)
    # Names without any prefix are the model's own; the rest may be an average of it.
    if best[0] and counts[best[0]] > len(wanted) / 2:
        for prefix, other in zip(best[1:], others, strict=True):
            both = first.keys() & other.keys() & set(wanted)
            if not all(torch.equal(first[name], other[name]) for name in both):
                raise UserError(
                    f"{what} holds several networks, under '{best[0]}' and '{prefix}'. "
                    "Save the state_dict() of the one you want in a file of its own."
                )
    return first


def some(names: Collection[str]) -> str:
    """The first few, for a message."""
    return ", ".join(list(names)[:3]) + ", ..." * (len(names) > 3)


def further_layers(names: Collection[str], wanted: Collection[str]) -> list[str]:
    """The names that only a deeper network has: `layer1.2.weight` beside `layer1.1.weight`."""

    def pattern(name: str) -> str:
        return re.sub(r"\b\d+\b", "#", name)

    patterns = set(map(pattern, wanted))
    return [name for name in names if name not in wanted and pattern(name) in patterns]


def fitted(state: State, module: nn.Module, what: str = "The checkpoint") -> State:
    """`state` under `module`'s names, for its `load_state_dict`. `what` names it in errors.

    Every tensor of the module must be there. Tensors from outside it, such as a loss's, may be.
    """
    own = module.state_dict(keep_vars=True)
    names = _unwrapped([name for name, value in own.items() if isinstance(value, Tensor)])
    found = stripped(state, names, what)
    # By identity, since a tensor that several layers share may be saved under one name only.
    given = {id(own[name]): found[plain] for plain, name in names.items() if plain in found}
    needed = [name for name in names.values() if not name.endswith("num_batches_tracked")]
    if missing := [name for name in needed if id(own[name]) not in given]:
        raise UserError(
            f"{what} lacks {len(missing)} of the model's {len(needed)} tensors: {some(missing)}. "
            f"It has {some(state)}. Build the model as it was when these weights were saved."
        )
    for name in needed:
        tensor, theirs = own[name], given[id(own[name])]
        if not nn.parameter.is_lazy(tensor) and tensor.shape != theirs.shape:
            raise UserError(
                f"{what} has {name} of shape {tuple(theirs.shape)}, but the model's is "
                f"{tuple(tensor.shape)}. Build the model as it was when these weights were saved."
            )
    parts = {name.split(".")[0] for name in names}
    inside = [name for name in found if name not in names and name.split(".")[0] in parts]
    if extra := inside or further_layers(found, names):
        raise UserError(
            f"{what} has tensors that the model has no place for: {some(extra)}. "
            "Build the model as it was when these weights were saved."
        )
    return {name: given.get(id(value), value) for name, value in own.items()}
