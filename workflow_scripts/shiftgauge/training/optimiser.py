"""torch's fused Adam and SGD as functions. Their classes take 0.8 s to import the compiler."""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

STATE = {"adam": ("exp_avg", "exp_avg_sq", "step"), "sgd": ("momentum_buffer",)}


class Optimiser:
    """The rate and all state are tensors that keep their addresses, as a CUDA graph needs."""

    def __init__(
        self,
        weights: Iterable[Tensor],
        kind: Literal["adam", "sgd"],
        rate: float,
        weight_decay: float = 0,
        beta2: float = 0.999,
    ) -> None:
        self.weights, self.kind, self.decay, self.beta2 = list(weights), kind, weight_decay, beta2
        self.rate = torch.tensor(rate, device=self.weights[0].device)
        self.state = {
            f"{index}/{name}": torch.zeros_like(self.rate if name == "step" else weight)
            for index, weight in enumerate(self.weights)
            for name in STATE[kind]
        }

    @torch.no_grad()
    def step(self) -> None:
        """Use up the gradients. A weight without one stays as it is."""
        found = {i: weight.grad for i, weight in enumerate(self.weights) if weight.grad is not None}
        weights, gradients = [self.weights[i] for i in found], list(found.values())
        first, *rest = ([self.state[f"{i}/{name}"] for i in found] for name in STATE[self.kind])
        settings: dict[str, Any] = {"lr": self.rate, "weight_decay": self.decay}
        settings |= {"fused": True, "maximize": False}
        if self.kind == "sgd":
            settings |= {"momentum": 0.9, "dampening": 0, "nesterov": False}
            sgd(weights, gradients, list(first), **settings)
        else:
            settings |= {"beta1": 0.9, "beta2": self.beta2, "eps": 1e-8, "amsgrad": False}
            adam(weights, gradients, first, rest[0], [], rest[1], **settings)
        for weight in weights:
            weight.grad = None
