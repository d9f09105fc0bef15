"""Input sensitivity: the Frobenius norm of ∂p/∂x, per example."""

from functools import reduce

import numpy as np
import torch

from shiftgauge.device import in_float64
from shiftgauge.measures.case import Case, Sample, Values
from shiftgauge.measures.classifier import Classifier
from shiftgauge.measures.helpers.contrast import contrasts

MEASURES = ["jacobian", "jacobian_ratio", "jacobian_diff", "jacobian_log_ratio"]
NEEDS = ["model"]
REFERENCE = "Novak et al. 2018; Vedantam et al. 2021"
DESCRIPTIONS = {
    "jacobian": (
        "Jacobian norm",
        "How fast the probabilities change with the pixels, on the target.",
    ),
    "jacobian_ratio": (
        "Jacobian norm, ratio",
        "Jacobian norm on the target, divided by its value on the source.",
    ),
    "jacobian_diff": (
        "Jacobian norm, difference",
        "Jacobian norm on the target, minus its value on the source.",
    ),
    "jacobian_log_ratio": (
        "Jacobian norm, log ratio",
        "The mean log of Jacobian norm on the target, minus that on the source.",
    ),
}


def _softmax(z: torch.Tensor) -> torch.Tensor:
    """Sums in the order of the classes.

    torch's own order depends on the processor. That decides whether a top probability rounds to 1,
    which changes the example's norm by up to a half.
    """
    weights = (z - z.amax(1, keepdim=True)).exp()
    return weights / reduce(torch.add, weights.split(1, 1))


def norms(sample: Sample, model: Classifier, count: int) -> np.ndarray:
    """One backward pass per class and batch."""
    found = []
    for batch in model.batches(sample.images[:count]):
        x = batch.detach().requires_grad_()
        z = model(x)
        total = in_float64(torch.zeros(len(x), device=x.device))
        p = _softmax(z.detach())
        for k, one_hot in enumerate(torch.eye(p.shape[1], device=p.device)):
            slope = p * (one_hot - p[:, k, None])
            # Each example's ∂p_k/∂z goes back at unit size, so that tiny ones do not underflow.
            size = slope.abs().amax(1).clamp(min=1e-30)
            (gradient,) = torch.autograd.grad(z, x, slope / size[:, None], retain_graph=True)
            total += (in_float64(size) * in_float64(gradient).flatten(1).norm(dim=1)) ** 2
        found.append(total.sqrt())
    return torch.cat(found).cpu().numpy()


def compute(case: Case, *, samples: int = 1000) -> Values:
    source = case.source.once(norms, case.model, samples)
    return contrasts("jacobian", norms(case.target, case.model, samples), source)
