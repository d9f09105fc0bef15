"""Small classifiers on frozen features, many problems and restarts fitted as one batch.

Features are standardised on the fitted rows and divided by √D. The loss is the mean over rows plus
`penalty` × ‖W‖² / 2N, so a penalty of 1 is a standard normal prior on the weights. Linear heads are
fitted by L-BFGS until they converge, MLPs by Adam.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from shiftgauge.errors import Missing
from shiftgauge.training.optimiser import Optimiser

FEWEST = 10  # rows a side, so that the 20% test part has two


@dataclass(frozen=True)
class Rows:
    """Rows of P problems, padded to one length N."""

    x: Tensor  # (P, D, N)
    y: Tensor  # (P, N)
    weight: Tensor  # (P, N): 1 / (the problem's number of rows), and 0 on padding

    @staticmethod
    def of(problems: Sequence[tuple[np.ndarray, np.ndarray]], device: torch.device) -> "Rows":
        def padded(arrays: list[np.ndarray]) -> Tensor:
            return torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, arrays)], True).to(device)

        x, y = (padded([problem[i] for problem in problems]) for i in (0, 1))
        weight = padded([np.full(len(labels), 1 / len(labels)) for _, labels in problems])
        return Rows(x.float().mT.contiguous(), y.long(), weight.float())

    def mean(self, values: Tensor) -> Tensor:
        """(P, C, N) → (P, C)."""
        return (values * self.weight[:, None]).sum(-1)


def two_samples(
    pairs: Sequence[Sequence[tuple[np.ndarray, np.ndarray]]], device: torch.device
) -> tuple[Rows, Rows]:
    """Each pair of (features, labels) cut to equal sizes: 80% to fit and 20% to test.

    The pairs take turns at which fifth is tested, so that a mean over them has less noise.
    """
    fitted: list[tuple[np.ndarray, np.ndarray]] = []
    tested: list[tuple[np.ndarray, np.ndarray]] = []
    for turn, ((a, a_labels), (b, b_labels)) in enumerate(pairs):
        if (size := min(len(a), len(b))) < FEWEST:
            raise Missing(f"needs {FEWEST} examples of each source and of the target")
        order = np.roll(np.arange(size), -turn * (size // 5))
        for rows, into in ((order[size // 5 :], fitted), (order[: size // 5], tested)):
            into.append((np.vstack([a[rows], b[rows]]), np.r_[a_labels[rows], b_labels[rows]]))
    return Rows.of(fitted, device), Rows.of(tested, device)


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    return -logits.log_softmax(2).take_along_dim(y[:, None, None], 2)[:, :, 0]


def mistakes(logits: Tensor, y: Tensor) -> Tensor:
    return logits.argmax(2) != y[:, None]


class _LBFGS(torch.optim.LBFGS):
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Without the inherited method's 0.8 s of importing the compiler."""
        self.param_groups.append(self.defaults | param_group)


def _lbfgs(loss: Callable[[], Tensor], weights: list[Tensor], steps: int) -> None:
    def closure() -> Tensor:
        for weight in weights:
            weight.grad = None
        (value := loss()).backward()
        return value.detach()

    _LBFGS(weights, 1, steps, None, 1e-5, 1e-7, 8, "strong_wolfe").step(closure)


def _adam(loss: Callable[[], Tensor], weights: list[Tensor], steps: int) -> None:
    optimiser = Optimiser(weights, "adam", 0.0, beta2=0.99)
    for step in range(steps):
        optimiser.rate.fill_(0.1 * (1 + math.cos(math.pi * step / steps)))
        loss().backward()
        optimiser.step()


def fit(
    rows: Rows,
    loss: Callable[[Tensor, Tensor], Tensor],
    outputs: int,
    *,
    copies: int = 1,
    mlp: bool = False,
    steps: int,
    penalty: float,
    seed: int,
) -> Callable[[Tensor], Tensor]:
    """Fit `copies` heads per problem. `loss` maps logits (P, C, K, N) and y to (P, C, N).

    Returns the heads, as a function from features (P, D, N) to logits.
    """
    count, size, _ = rows.x.shape
    centre = rows.mean(rows.x)[..., None]
    spread = rows.mean((rows.x - centre).square()).sqrt()[..., None]
    scale = torch.where(spread > 1e-5 * centre.abs() + 1e-20, 1 / spread, 0)  # 0 if constant
    hidden = [max(4, size // divisor) for divisor in (2, 4, 4)] if mlp else []
    generator, device = torch.Generator().manual_seed(seed), rows.x.device
    matrices = [
        torch.randn(count, copies, out, into, generator=generator).to(device).requires_grad_()
        for into, out in itertools.pairwise([size, *hidden, outputs])
    ]
    biases = [torch.zeros_like(matrix[..., :1], requires_grad=True) for matrix in matrices]

    def standard(x: Tensor) -> Tensor:
        return (x - centre) * scale / math.sqrt(size)

    def logits(x: Tensor) -> Tensor:
        z = torch.baddbmm(biases[0].flatten(1, 2), matrices[0].flatten(1, 2), x)
        z = z.unflatten(1, (copies, -1))
        for matrix, bias in zip(matrices[1:], biases[1:], strict=True):
            z = (matrix * math.sqrt(2 / matrix.shape[-1])) @ F.leaky_relu(z) + bias
        return z

    x, strength = standard(rows.x), penalty / 2 * rows.weight[:, 0]

    def total() -> Tensor:
        squares = torch.stack([matrix.square().sum((1, 2, 3)) for matrix in matrices]).sum(0)
        return rows.mean(loss(logits(x), rows.y)).sum() + strength @ squares

    (_adam if mlp else _lbfgs)(total, matrices + biases, steps)
    return torch.no_grad()(lambda features: logits(standard(features)))
