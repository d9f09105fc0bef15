"""A recipe's optimiser, its learning rate at each step, and its state as named tensors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer

from shiftgauge.training.recipe import Recipe


def make_optimiser(weights: Sequence[Tensor], recipe: Recipe, rate: Tensor) -> Optimizer:
    """The optimiser reads `rate` at every step, so change the learning rate in place.

    torch would create the state during the first step. It is created here, so that saved state
    can be copied into it before then.
    """
    optimiser: Optimizer
    if recipe.optimizer == "sgd":
        optimiser = SGD(weights, rate, momentum=0.9, weight_decay=recipe.weight_decay, fused=True)
        for weight in weights:
            optimiser.state[weight] = {"momentum_buffer": torch.zeros_like(weight)}
    else:
        kind = AdamW if recipe.optimizer == "adamw" else Adam
        optimiser = kind(weights, rate, weight_decay=recipe.weight_decay, fused=True)
        for weight in weights:
            optimiser.state[weight] = {
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
                "step": torch.zeros((), device=weight.device),
            }
    return optimiser


def named_state(optimiser: Optimizer) -> dict[str, Tensor]:
    """The optimiser's own tensors, not copies, under their names in a resume file: `0/exp_avg`."""
    return {
        f"{index}/{name}": tensor
        for index, state in optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }


def learning_rate(recipe: Recipe, step: int) -> float:
    """The rate at `step`, counted from 0. The schedule spans the steps after the warm-up."""
    if step < recipe.warmup:
        share = (step + 1) / recipe.warmup
    elif recipe.schedule == "cosine":
        angle = math.pi * (step - recipe.warmup) / (recipe.steps - recipe.warmup)
        share = (1 + math.cos(angle)) / 2
    else:
        share = 1
    return recipe.learning_rate * share
