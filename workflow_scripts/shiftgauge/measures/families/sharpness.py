"""Magnitude-aware sharpness, 1/α².

α is the largest radius in [0, 2] within which no perturbation with every |δ_i| ≤ α|w_i| lowers
training accuracy by more than 0.1. The bisection is geometric, as α spans orders of magnitude.
"""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from shiftgauge.errors import Missing
from shiftgauge.measures.case import Case, Labelled, Values
from shiftgauge.measures.classifier import Classifier, copied

MEASURES = ["sharpness"]
NEEDS = ["model"]
REFERENCE = "Jiang et al. 2019; Vedantam et al. 2021"

SMALLEST, LARGEST, DROP = 2e-5, 2.0, 0.1


def sharpness(
    source: Labelled,
    original: Classifier,
    samples: int,
    batch_size: int,
    steps: int,
    starts: int,
    bisections: int,
    seed: int,
) -> float | Missing:
    model, images = copied(original).requires_grad_(), source.images[:samples]
    weights, centres = list(model.parameters()), list(original.parameters())
    labels = torch.tensor(source.labels[: len(images)], device=model.device)
    correct = np.sum((source.predictions == source.labels)[: len(images)])

    def gradients(rows: np.ndarray) -> list[Tensor]:
        model.zero_grad()
        done, wanted = 0, labels[torch.from_numpy(rows)]
        for x in model.batches(images[rows]):
            F.cross_entropy(
                model(x).double(), wanted[done : done + len(x)], reduction="sum"
            ).backward()
            done += len(x)
        return [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]

    @torch.no_grad()
    def move(shares: list[Tensor], alpha: float) -> None:
        for weight, centre, share in zip(weights, centres, shares, strict=True):
            torch.addcmul(centre, centre.abs(), share, value=alpha, out=weight)

    @torch.no_grad()
    def dropped() -> bool:
        """Stops as soon as the remaining images cannot change the answer."""
        needed, right, done = correct - DROP * len(images) - 1e-9, 0, 0
        for x in model.batches(images):
            right += int((model(x).argmax(1) == labels[done : done + len(x)]).sum())
            done += len(x)
            if not right < needed <= right + len(images) - done:
                break
        return bool(right < needed)

    at_centre: list[Tensor] = []  # the first step from the weights themselves, whatever α is

    def breaks(alpha: float, start: int) -> bool:
        """Projected sign-gradient ascent, from the weights themselves or from a random point."""
        rng = np.random.default_rng([seed, start])
        generator = torch.Generator(model.device).manual_seed(seed + start)
        shares = [torch.zeros_like(weight) for weight in centres]
        for share in shares if start else []:
            share.uniform_(-1, 1, generator=generator)
        for step in range(steps):
            move(shares, alpha)
            rows = rng.permutation(len(images))[:batch_size]
            if start or step:
                uphill = gradients(rows)
            else:
                uphill = at_centre[:] = at_centre or gradients(rows)
            for share, gradient in zip(shares, uphill, strict=True):
                share.add_(gradient.sign_(), alpha=2.5 / steps).clamp_(-1, 1)
        move(shares, alpha)
        return dropped()

    low, high = SMALLEST, LARGEST
    for _ in range(bisections):
        alpha = math.sqrt(low * high)
        low, high = (low, alpha) if any(breaks(alpha, s) for s in range(starts)) else (alpha, high)
    if low == SMALLEST:
        return Missing("accuracy drops at the smallest radius tried")
    if high == LARGEST and not any(breaks(high, start) for start in range(starts)):
        return 1 / high**2
    return 1 / (low * high)


def compute(
    case: Case,
    *,
    samples: int = 1000,
    batch_size: int = 64,
    steps: int = 5,
    starts: int = 3,
    bisections: int = 10,
) -> Values:
    settings = samples, batch_size, steps, starts, bisections, case.seed
    return {"sharpness": case.source.once(sharpness, case.model, *settings)}
