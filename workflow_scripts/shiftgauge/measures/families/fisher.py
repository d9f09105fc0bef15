"""Fisher information of source and target: its top eigenvalues, and how its eigenvectors align.

A has a row ∇θ p_k / √p_k per example and class. An example's K rows span only K − 1 directions,
those of the margins z_k − z_top, so the margins' gradients D are computed instead and A = L·D, with
a small float64 L per example. Everything follows from the blocks of D·Dᵀ, which are summed over
slices of the parameters so that D is never held whole.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call, jacrev, vmap

from shiftgauge.errors import Missing
from shiftgauge.measures.case import Case, Sample, Values
from shiftgauge.measures.classifier import Classifier
from shiftgauge.measures.helpers.contrast import ratio

MEASURES = ["fisher_eigval_ratio", "fisher_eigval_diff", "fisher_align"]
NEEDS = ["model"]
REFERENCE = "Vedantam et al. 2021"

MOST_ROWS = 10_000  # examples × (classes − 1); the eigendecomposition is cubic in it


def _ranked(sample: Sample, count: int) -> np.ndarray:
    """Each example's classes, the most probable first."""
    return np.argsort(-sample.logits[:count], 1, kind="stable")


def _gradients(sample: Sample, model: Classifier, count: int, start: int, stop: int) -> Tensor:
    """Columns start:stop of D."""
    chosen, cuts, offset = {}, [], 0
    for name, weight in model.named_parameters():
        if offset < stop and offset + weight.numel() > start:
            chosen[name] = weight
            cuts.append(slice(max(start - offset, 0), min(stop - offset, weight.numel())))
        offset += weight.numel()

    def margins(weights: dict[str, Tensor], x: Tensor, order: Tensor) -> Tensor:
        z = functional_call(model, weights, x[None])[0].gather(0, order)
        return z[1:] - z[0]

    order = torch.tensor(_ranked(sample, count), device=model.device)
    each = order.shape[1] - 1
    rows = torch.empty(count, each, min(stop, offset) - start, device=model.device)
    jacobian, done = vmap(jacrev(margins, chunk_size=16), (None, 0, 0)), 0
    singly = offset > 1_000_000 and model.device.type == "cpu"  # faster for large networks there
    shrink = 1_000 if singly else each * (1 + (offset > 1_000_000))
    for x in model.batches(sample.images[:count], shrink):
        batch, column = slice(done, done + len(x)), 0
        for part, cut in zip(jacobian(chosen, x, order[batch]).values(), cuts, strict=True):
            width = cut.stop - cut.start
            rows[batch, :, column : column + width] = part.reshape(len(x), each, -1)[..., cut]
            column += width
        done += len(x)
    return rows.flatten(0, 1)


def _gram(rows: Tensor) -> Tensor:
    """rows · rowsᵀ, skipping most of the mirrored half."""
    if len(rows) < 256:
        return rows @ rows.T
    top, bottom = rows.chunk(2)
    corner = top @ bottom.T
    return torch.cat([torch.cat([_gram(top), corner], 1), torch.cat([corner.T, _gram(bottom)], 1)])


@dataclass
class Spectrum:
    values: Tensor  # the top N eigenvalues of AAᵀ/N
    vectors: Tensor  # (N(K − 1), N): the unit eigenvectors in parameter space are Dᵀ · vectors

    @staticmethod
    def of(sample: Sample, count: int, gram: Tensor) -> "Spectrum":
        ranked = np.take_along_axis(sample.probabilities[:count], _ranked(sample, count), 1)
        p = torch.tensor(ranked, device=gram.device)
        q = p[:, 1:]
        # LᵀL = diag(q) − qqᵀ, with no subtraction of nearly equal numbers
        factor = q.sqrt().diag_embed() - (q.sqrt() / (1 + p[:, :1].sqrt()))[..., None] * q[:, None]

        def times(blocks: Tensor, matrix: Tensor) -> Tensor:
            return (blocks @ matrix.unflatten(0, (count, -1))).flatten(0, 1)

        values, vectors = torch.linalg.eigh(times(factor, times(factor, gram).T))
        values, vectors = values[-count:].clamp(min=0), vectors[:, -count:]
        return Spectrum(values / count, times(factor.mT, vectors / values.sqrt()))

    @property
    def resolved(self) -> bool:
        return bool(self.values[0] > 1e-14 * self.values[-1])


def _kept(sample: Sample, model: Classifier, count: int) -> dict[str, Any]:
    """Holds the source's share of the work from one target to the next."""
    return {}


def compute(case: Case, *, samples: int = 75, memory_gb: float = 6.0) -> Values:
    from scipy.optimize import linear_sum_assignment

    model, count = case.model, min(samples, len(case.source.images), len(case.target.images))
    rows = count * (case.source.logits.shape[1] - 1)
    if rows > MOST_ROWS:
        raise Missing(f"examples × classes is over {MOST_ROWS:,}: lower fisher.samples")
    size = sum(weight.numel() for weight in model.parameters())
    width = max(1, int(memory_gb * 1e9 / (2 * 4 * rows)))
    kept = case.source.once(_kept, model, count)
    blocks = torch.zeros(3, rows, rows, dtype=torch.float64, device=model.device)
    for start in range(0, size, width):
        s = (
            kept["rows"]
            if "rows" in kept
            else _gradients(case.source, model, count, start, start + width)
        )
        t = _gradients(case.target, model, count, start, start + width)
        if "spectrum" not in kept:
            blocks[0] += _gram(s)
        blocks[1] += _gram(t)
        blocks[2] += s @ t.T
        if width >= size:
            kept["rows"] = s
        del s, t
    if not blocks.isfinite().all():
        raise Missing("the gradients are not finite")
    if "spectrum" not in kept:
        kept["spectrum"] = Spectrum.of(case.source, count, blocks[0])
    source, target = kept["spectrum"], Spectrum.of(case.target, count, blocks[1])
    align: float | Missing = Missing("the Fisher's rank is below the number of examples")
    if source.resolved and target.resolved:
        cosines = (source.vectors.T @ blocks[2] @ target.vectors).abs().cpu().numpy()
        align = cosines[linear_sum_assignment(cosines, maximize=True)].sum()
    source_sum, target_sum = source.values.sum().item(), target.values.sum().item()
    return {
        "fisher_eigval_ratio": ratio(target_sum, source_sum),
        "fisher_eigval_diff": target_sum - source_sum,
        "fisher_align": align,
    }
