"""Running a user's model on their data. Each kind of model is one file with a `Runner`."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from shiftgauge.api.data import Data
from shiftgauge.api.outputs import Outputs
from shiftgauge.errors import UserError


@dataclass(frozen=True)
class Options:
    transform: Callable[..., Any] | str | None = None
    device: Any = None
    batch_size: int | None = None
    features: str | None = None  # the layer that gives them
    weights: str | os.PathLike | None = None  # a file to load into a copy of the module
    by: Any = None  # a column that is no input


class Runner(Protocol):
    def outputs(self, data: Data) -> Outputs: ...


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def has_predict_proba(model: Any) -> bool:
    return hasattr(model, "predict_proba") and not is_module(model)


def runner_for(model: Any, options: Options) -> Runner:
    if options.batch_size is not None and options.batch_size < 1:
        raise UserError("`batch_size` must be positive.")
    if has_predict_proba(model):
        from shiftgauge.api.runners.predict_proba import ProbaRunner

        return ProbaRunner(model, options)
    from shiftgauge.api.runners.modules import ModuleRunner

    return ModuleRunner(model, options)
