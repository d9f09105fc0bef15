"""Estimators of the H- and HΔH-divergences and of λ (Ben-David et al. 2007, 2010)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from shiftgauge.measures.case import Case, Labelled
from shiftgauge.measures.helpers import heads
from shiftgauge.measures.helpers.heads import Rows


def pooled_and_each(source: Labelled, folds: int) -> list[Labelled]:
    """The pooled source once per fold, then each environment if there are several."""
    each = source.by_environment()
    return [source] * folds + (each if len(each) > 1 else [])


def with_mean(name: str, values: np.ndarray, folds: int) -> dict[str, float]:
    """Values in the order of `pooled_and_each`, as the pooled and the multi-source measure."""
    pooled, each = values[:folds], values[folds:] if len(values) > folds else values
    # These are ratios of counts: rounding off float32's error lets equal ones tie.
    return {name: round(float(pooled.mean()), 5), f"{name}_ms": round(float(each.mean()), 5)}


def told_apart(
    sources: Sequence[np.ndarray], target: np.ndarray, device: torch.device
) -> tuple[Rows, Rows]:
    """Each source's features (label 0) against the target's (label 1)."""
    ones = target, np.ones(len(target))
    return heads.two_samples([((s, np.zeros(len(s))), ones) for s in sources], device)


def h_divergence(fitted: Rows, tested: Rows, **fitting: Any) -> list[np.ndarray]:
    """2(1 − 2·err) of a classifier that tells the samples apart: on fitted rows, on test rows."""

    def loss(z: Tensor, y: Tensor) -> Tensor:
        return F.softplus(z[:, :, 0] * (1 - 2 * y[:, None]))

    classify = heads.fit(fitted, loss, 1, **fitting)
    errors = [r.mean((classify(r.x)[:, :, 0] > 0) != r.y[:, None]) for r in (fitted, tested)]
    return [2 * (1 - 2 * error[:, 0].double().cpu().numpy()) for error in errors]


class Agreement(torch.autograd.Function):
    """Σ p·p′ over classes, from logits (P, 2, C, K, N). Written out, as softmax is slow along K."""

    @staticmethod
    def forward(ctx: Any, z: Tensor) -> Tensor:
        p = (z - z.amax(3, True)).exp_()
        p /= p.sum(3, True)
        both = p[:, :1] * p[:, 1:]
        agreement = both.sum(3, True)
        ctx.save_for_backward(p, both, agreement)
        return agreement[:, 0, :, 0]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:  # type: ignore[override]
        p, both, agreement = ctx.saved_tensors
        return torch.addcmul(both, p, agreement, value=-1).mul_(gradient[:, None, :, None])


def hdh_divergence(
    fitted: Rows, tested: Rows, classes: int, restarts: int, **fitting: Any
) -> list[np.ndarray]:
    """2·|Pr_S[h ≠ h′] − Pr_T[h ≠ h′]| of the pair of heads that does best on the fitted rows."""
    pairs = 2 * restarts  # half are to agree on the source, half on the target
    agree_on = (torch.arange(pairs, device=fitted.x.device) % 2)[:, None]

    def loss(z: Tensor, y: Tensor) -> Tensor:
        agreement = Agreement.apply(z.unflatten(1, (2, pairs)))
        return -(torch.where(y[:, None] == agree_on, agreement, 1 - agreement) + 1e-5).log()

    classify = heads.fit(fitted, loss, classes, copies=2 * pairs, **fitting)

    def gap(rows: Rows) -> Tensor:
        h, other = classify(rows.x).argmax(2).chunk(2, 1)
        return 4 * rows.mean((h != other) * (2 * rows.y[:, None] - 1)).abs()

    best = gap(fitted).argmax(1, keepdim=True)
    return [gap(rows).gather(1, best)[:, 0].double().cpu().numpy() for rows in (fitted, tested)]


def joint_error(fitted: Rows, tested: Rows, classes: int, **fitting: Any) -> np.ndarray:
    """λ: source plus target test error of one linear head fitted on both."""
    classify = heads.fit(fitted, heads.cross_entropy, classes, **fitting)
    return (
        2 * tested.mean(heads.mistakes(classify(tested.x), tested.y))[:, 0].double().cpu().numpy()
    )


def divergences(
    case: Case, suffix: str, restarts: int, folds: int, **fitting: Any
) -> dict[str, float]:
    """Both divergences in every variant."""
    sources = [source.features for source in pooled_and_each(case.source, folds)]
    rows = told_apart(sources, case.target.features, case.device)
    found = {
        "h_div": h_divergence(*rows, seed=case.seed, **fitting),
        "hdh_div": hdh_divergence(
            *rows, case.source.logits.shape[1], restarts, seed=case.seed, **fitting
        ),
    }
    values: dict[str, float] = {}
    for name, (fitted, tested) in found.items():
        values |= with_mean(name + suffix, tested, folds)
        values |= with_mean(f"{name}{suffix}_train", fitted, folds)
    error = case.validation.error
    return values | {f"{name}_with_source_error": value + error for name, value in values.items()}
