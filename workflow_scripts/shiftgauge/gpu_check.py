"""Whether this build of torch can work on this machine's NVIDIA GPU.

`nvidia-smi` and `torch.cuda.is_available()` cannot tell: both accept a card for which the build
has no kernels. `python -m shiftgauge.gpu_check` prints the answer as JSON.
"""

import json
import warnings
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

# The build for CUDA 12.6 runs on every CUDA 12 driver, and on cards from Maxwell to Hopper.
# It ends with torch 2.14, so the advice names no version.
OLDER_BUILD = "https://download.pytorch.org/whl/cu126"
BUSY = ("out of memory", "busy or unavailable")  # such a card works; another process has it now


class Verdict(NamedTuple):
    problem: str = ""  # why no kernel runs, and the fix; empty if one does
    bfloat16: bool = False  # whether the card has it in hardware, as from Ampere on


def _advice(cause: str) -> str:
    return (
        f"torch {version('torch')} cannot run on a GPU here: {cause}\n"
        "For a CUDA 12 driver or a card older than Turing, such as a V100, install the other build:"
        f"\n  pip install --force-reinstall torch torchvision --index-url {OLDER_BUILD}\n"
        "With uv, put `uv` before that line and use `uv run --no-sync` from then on."
    )


@cache
def check(index: int = 0) -> Verdict:
    """Run one kernel on the GPU of this number."""
    import torch

    with warnings.catch_warnings(action="ignore"):  # they repeat the error at length
        try:
            (torch.ones(1, device=f"cuda:{index}") + 1).item()
        except (RuntimeError, AssertionError) as error:  # the latter from a build without CUDA
            if not any(words in str(error) for words in BUSY):
                return Verdict(problem=_advice(str(error).partition("\n")[0]))
        return Verdict(bfloat16=torch.cuda.get_device_capability(index) >= (8, 0))


if __name__ == "__main__":
    print(json.dumps(check()._asdict()))
