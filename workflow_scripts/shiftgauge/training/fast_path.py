"""The fast path on an NVIDIA GPU: a training step compiled, and recorded as one CUDA graph.

It needs a C compiler and a minute or two to build, so only a process with much to train takes it.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.optim import Optimizer

# Compiling costs a minute or more, and saves some milliseconds a step.
REPAID_AFTER_STEPS = 20_000
REHEARSALS = 2  # steps in which kernels are compiled and tuned


@dataclass
class Workload:
    """What is known of all the training in this process."""

    steps: int = 0
    failed: bool = False

    def expect(self, steps: int) -> None:
        """Count steps that the process is going to take, or has taken."""
        self.steps += steps

    def repays_building(self) -> bool:
        return self.steps >= REPAID_AFTER_STEPS and not self.failed

    def give_up(self, error: Exception) -> None:
        self.failed = True
        cause = str(error).strip().partition("\n")[0]
        print(f"Training without compiling, which failed: {cause}", file=sys.stderr, flush=True)


workload = Workload()


@cache
def compiled(loss: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`loss(network, *batch)`. One compilation serves every model and batch size in a process."""
    torch._dynamo.config.recompile_limit = 64
    function = torch.compile(loss)

    def with_any_batch_size(network: torch.nn.Module, *batch: object) -> Tensor:
        # Copies, as torch would otherwise specialise on the tensors that these are views of.
        batch = tuple(each.clone() if isinstance(each, Tensor) else each for each in batch)
        for each in batch:
            if isinstance(each, Tensor):
                torch._dynamo.maybe_mark_dynamic(each, 0)
        return function(network, *batch)

    return with_any_batch_size


def recorded(update: Callable[[], None], optimiser: Optimizer) -> Callable[[], None]:
    """A function that repeats `update` on the same tensors. Making it runs `update` a few times."""
    for _ in range(REHEARSALS):
        update()
    # A graph cannot wait for the GPU. Find such a wait now: a broken recording spoils the process.
    torch.cuda.set_sync_debug_mode("error")
    try:
        update()
    finally:
        torch.cuda.set_sync_debug_mode("default")

    graph, (settings,) = torch.cuda.CUDAGraph(), optimiser.param_groups
    settings["capturable"] = True  # only here, as Adam warns of such steps outside a graph
    try:
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            update()
    finally:
        settings["capturable"] = False
    return graph.replay
