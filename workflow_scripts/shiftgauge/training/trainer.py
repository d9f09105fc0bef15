"""The trainer, for CPU and GPU.

Every random draw depends on the seed and the step alone, so a resumed run continues exactly.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from shiftgauge.data.augment import DRAWS, augment
from shiftgauge.device import seed_random, within_memory
from shiftgauge.models.networks import Network, place
from shiftgauge.training import fast_path
from shiftgauge.training.data import TrainingData
from shiftgauge.training.optimiser import learning_rate, make_optimiser, named_state
from shiftgauge.training.recipe import Recipe

BLOCK = 50  # steps whose draws are made at once


def _loss(network: Network, x: Tensor, y: Tensor, draws: Tensor | None, bfloat16: bool) -> Tensor:
    x = x / 255 if x.dtype == torch.uint8 else x
    x = network.normalise(x if draws is None else augment(x, draws))
    with torch.autocast(x.device.type, torch.bfloat16, bfloat16, cache_enabled=False):
        logits = network(x)
    return F.cross_entropy(logits.float(), y, reduction="sum")


class Run:
    """One model's training. Call `step` until `done`; on a GPU, several runs can interleave."""

    def __init__(self, network: Network, data: TrainingData, recipe: Recipe, seed: int) -> None:
        self.network, self.data, self.recipe, self.seed = network, data, recipe, seed
        self.steps_done = self.steps_here = 0
        place(network, data.device, recipe.precision == "bfloat16").train().requires_grad_(True)
        norms = [module for module in network.modules() if isinstance(module, _BatchNorm)]
        for norm in norms:
            norm.train(recipe.batch_norm == "live")

        # Accumulating over chunks gives the same gradient, unless the batch's statistics count.
        self.divisible = not (norms and recipe.batch_norm == "live")
        self.batch = self.chunk = recipe.batch_size * len(data.sizes)
        if data.device.type == "cpu" and self.divisible:  # to keep activations in cache
            side = network.architecture.input_size or network.architecture.image_size
            most = min(64, max(8, 400_000 // side**2))
            self.chunk = math.ceil(self.batch / math.ceil(self.batch / most))

        # A CUDA graph reads and writes fixed addresses: these tensors.
        self.x = data.room_for(self.batch)
        self.y = torch.zeros(self.batch, dtype=torch.long, device=data.device)
        self.draws = torch.zeros(self.batch, DRAWS, device=data.device)
        self.loss = torch.zeros((), device=data.device)
        self.rate = torch.tensor(recipe.learning_rate, device=data.device)
        self.optimiser = make_optimiser(list(network.parameters()), recipe, self.rate)

        self.block: tuple[int, Tensor, Tensor] | None = None
        self.stream = torch.cuda.Stream(data.device) if data.device.type == "cuda" else None
        self.fast_update: Callable[[], None] | None = None

    def rows_of_block(self, index: int, rng: np.random.Generator) -> np.ndarray:
        """For each of BLOCK steps, `batch_size` rows from each environment, with replacement."""
        sizes = self.data.sizes[:, None]
        rows = rng.integers(sizes, size=(BLOCK, len(sizes), self.recipe.batch_size))
        return (rows + sizes.cumsum(0) - sizes).reshape(BLOCK, -1)

    def _draw(self) -> None:
        """Choose this step's images."""
        index, offset = divmod(self.steps_done, BLOCK)
        if self.block is None or self.block[0] != index:
            rng = np.random.default_rng([self.seed, index])
            rows = self.rows_of_block(index, rng)
            draws = rng.random((BLOCK, self.batch if self.recipe.augment else 1, DRAWS), np.float32)
            self.block = (
                index,
                torch.tensor(rows, device=self.data.labels.device),
                torch.tensor(draws, device=self.data.device),
            )
        self.rows = self.block[1][offset]
        self.data.read(self.rows, self.x, self.y)
        if self.recipe.augment:
            self.draws.copy_(self.block[2][offset])

    def _update(self, loss_of: Callable[..., Tensor] = _loss) -> None:
        """Accumulate the batch's gradient, chunk by chunk, and move the weights."""
        bfloat16 = self.recipe.precision == "bfloat16"
        self.loss.zero_()
        for start in range(0, self.batch, self.chunk):
            x, y, draws = (t[start : start + self.chunk] for t in (self.x, self.y, self.draws))
            loss = loss_of(self.network, x, y, draws if self.recipe.augment else None, bfloat16)
            (loss / self.batch).backward()
            self.loss += loss.detach() / self.batch
        self.optimiser.step()
        self.optimiser.zero_grad()

    def _halve_chunk(self) -> bool:
        """After running out of memory. Gives whether there was anything to halve."""
        self.optimiser.zero_grad()
        if not self.divisible or self.chunk == 1:
            return False
        self.chunk = math.ceil(self.chunk / 2)
        return True

    def _build_fast_update(self) -> None:
        """Whether or not that works, the weights and the optimiser are left as they were."""
        before = {name: value.clone() for name, value in self.state().items()}
        try:
            loss = fast_path.compiled(_loss)
            self.fast_update = fast_path.recorded(lambda: self._update(loss), self.optimiser)
        except Exception as error:  # the compiler, Triton and CUDA share no narrower base
            fast_path.workload.give_up(error)
        self.optimiser.zero_grad()
        self.restore(before)

    def _own_stream(self) -> AbstractContextManager[object]:
        if self.stream is None:
            return nullcontext()
        if not self.steps_here:
            self.stream.wait_stream(torch.cuda.current_stream(self.data.device))
        return torch.cuda.stream(self.stream)

    def step(self) -> None:
        with self._own_stream():
            self._draw()
            self.rate.fill_(learning_rate(self.recipe, self.steps_done))
            # The first step is always plain, and finds a chunk that fits the memory.
            if self.steps_here == 1 and self.stream and fast_path.workload.repays_building():
                self._build_fast_update()
            seed_random(self.data.device, self.seed + self.steps_done + 1)  # for dropout
            if self.fast_update:
                self.fast_update()
            else:
                within_memory(self._update, self._halve_chunk, "Lower `batch_size`")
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
