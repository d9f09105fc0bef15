"""The trainer, for CPU and GPU.

Every random draw depends on the seed and the step alone, so a resumed run continues exactly.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from shiftgauge.data.augment import DRAWS, augment
from shiftgauge.data.images import Images, Part
from shiftgauge.models.networks import Network, place
from shiftgauge.training.optimiser import learning_rate, make_optimiser, named_state
from shiftgauge.training.recipe import Recipe

BLOCK = 50  # steps whose draws are made at once
EAGER_STEPS = 3  # ordinary steps before a CUDA graph is captured


class TrainingData:
    """Labelled images of several environments: resident on a GPU, memory-mapped on a CPU."""

    def __init__(self, environments: Sequence[Part], device: torch.device) -> None:
        self.device = device
        self.sizes = np.array([len(part) for part in environments])
        self.images = Images.join([part.images for part in environments])
        labels = np.concatenate([part.labels for part in environments])
        self.labels = torch.from_numpy(labels).long().to(device)
        self.resident = None
        if device.type != "cpu":
            self.resident = torch.from_numpy(self.images.read()).to(device)

    def pixels(self, rows: Tensor) -> Tensor:
        if self.resident is not None:
            return self.resident[rows]
        return torch.from_numpy(self.images[rows.numpy()].read())


def _loss(network: Network, x: Tensor, y: Tensor, draws: Tensor | None, bfloat16: bool) -> Tensor:
    x = x / 255 if x.dtype == torch.uint8 else x
    x = network.normalise(x if draws is None else augment(x, draws))
    with torch.autocast(x.device.type, torch.bfloat16, bfloat16, cache_enabled=False):
        logits = network(x)
    return F.cross_entropy(logits.float(), y, reduction="sum")


@cache
def _compiled_loss() -> Callable[..., Tensor]:
    """One compilation serves every model and batch size in a process."""
    torch._dynamo.config.recompile_limit = 64
    return torch.compile(_loss)


class Run:
    """One model's training. Call `step` until `done`; on a GPU, several runs can interleave."""

    def __init__(self, network: Network, data: TrainingData, recipe: Recipe, seed: int) -> None:
        self.network, self.data, self.recipe, self.seed = network, data, recipe, seed
        self.cuda = data.device.type == "cuda"
        self.compiled = self.cuda  # on a CPU, compiling gains nothing
        self.steps_done = self.steps_here = 0
        place(network, data.device).train().requires_grad_(True)
        norms = [module for module in network.modules() if isinstance(module, _BatchNorm)]
        for norm in norms:
            norm.train(recipe.batch_norm == "live")

        self.batch = self.chunk = recipe.batch_size * len(data.sizes)
        if not self.cuda and not (norms and recipe.batch_norm == "live"):
            # Accumulating over chunks gives the same gradient and keeps activations in cache.
            side = network.architecture.input_size or network.architecture.image_size
            most = min(64, max(8, 400_000 // side**2))
            self.chunk = math.ceil(self.batch / math.ceil(self.batch / most))

        # A CUDA graph reads and writes fixed addresses: these tensors.
        self.rows = torch.zeros(self.batch, dtype=torch.long, device=data.device)
        self.draws = torch.zeros(self.batch, DRAWS, device=data.device)
        self.loss = torch.zeros((), device=data.device)
        self.rate = torch.tensor(recipe.learning_rate, device=data.device)
        self.optimiser = make_optimiser(list(network.parameters()), recipe, self.rate)
        self.block: tuple[int, Tensor, Tensor] | None = None
        self.graph: torch.cuda.CUDAGraph | None = None
        self.stream = torch.cuda.Stream(data.device) if self.cuda else None

    def _draw(self) -> None:
        """Choose this step's images: `batch_size` from each environment, with replacement."""
        index, offset = divmod(self.steps_done, BLOCK)
        if self.block is None or self.block[0] != index:
            rng, sizes = np.random.default_rng([self.seed, index]), self.data.sizes[:, None]
            rows = rng.integers(sizes, size=(BLOCK, len(sizes), self.recipe.batch_size))
            rows = (rows + sizes.cumsum(0) - sizes).reshape(BLOCK, -1)
            draws = rng.random((BLOCK, self.batch if self.recipe.augment else 1, DRAWS), np.float32)
            device = self.data.device
            self.block = (
                index,
                torch.tensor(rows, device=device),
                torch.tensor(draws, device=device),
            )
        self.rows.copy_(self.block[1][offset])
        if self.recipe.augment:
            self.draws.copy_(self.block[2][offset])

    def _update(self) -> None:
        """Accumulate the batch's gradient, chunk by chunk, and move the weights."""
        loss_of = _compiled_loss() if self.compiled else _loss
        bfloat16 = self.recipe.precision == "bfloat16"
        self.loss.zero_()
        chunks = zip(self.rows.split(self.chunk), self.draws.split(self.chunk), strict=True)
        for rows, chunk_draws in chunks:
            x, y, draws = self.data.pixels(rows), self.data.labels[rows], chunk_draws.clone()
            if self.compiled:
                for tensor in (x, y, draws):
                    torch._dynamo.maybe_mark_dynamic(tensor, 0)
            loss = loss_of(self.network, x, y, draws if self.recipe.augment else None, bfloat16)
            (loss / self.batch).backward()
            self.loss += loss.detach() / self.batch
        self.optimiser.step()
        self.optimiser.zero_grad()

    def _capture(self) -> None:
        """Record one update as a CUDA graph, without running it."""
        for group in self.optimiser.param_groups:
            group["capturable"] = True  # only now, as Adam warns of such steps outside a graph
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=self.stream):
            self._update()

    def _own_stream(self) -> AbstractContextManager[object]:
        if self.stream is None:
            return nullcontext()
        if not self.steps_here:
            self.stream.wait_stream(torch.cuda.current_stream())
        return torch.cuda.stream(self.stream)

    def step(self) -> None:
        with self._own_stream():
            self._draw()
            self.rate.fill_(learning_rate(self.recipe, self.steps_done))
            generator = torch.default_generator
            if self.cuda:
                generator = torch.cuda.default_generators[torch.cuda.current_device()]
            generator.manual_seed(self.seed + self.steps_done + 1)  # for dropout
            if self.compiled and self.steps_here == EAGER_STEPS:
                self._capture()
            if self.graph:
                self.graph.replay()
            else:
                self._update()
        self.steps_done += 1
        self.steps_here += 1

    @property
    def done(self) -> bool:
        return self.steps_done >= self.recipe.steps

    def wait(self) -> None:
        if self.stream:
            self.stream.synchronize()

    def diverged(self) -> bool:
        self.wait()
        return not all(t.isfinite().all() for t in (self.loss, *self.network.parameters()))

    def state(self) -> dict[str, Tensor]:
        """All that `restore` needs."""
        self.wait()
        state = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        return state | named_state(self.optimiser) | {"run/steps": torch.tensor(self.steps_done)}

    def restore(self, state: dict[str, Tensor]) -> None:
        own = self.state()
        for name, value in state.items():
            own[name].copy_(value)
        self.steps_done = int(state["run/steps"])
