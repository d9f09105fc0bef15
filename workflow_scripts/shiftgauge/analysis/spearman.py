"""Spearman's ρ without its small-sample bias, for rows that come in dependent blocks.

ρ is the mean of sign(xᵢ − xⱼ) · sign(yᵢ − yₖ) over independent rows i, j and k, scaled so that a
column has 1 with itself. The plain r also counts triples that repeat a row or a block, which is
its bias. Here the three rows come from three different blocks. With one row to a block and no
ties, that is Hoeffding's ((n + 1) r − 3 τ) / (n − 2).
"""

from typing import NamedTuple

import numpy as np


class LeftOut(NamedTuple):
    none: np.ndarray  # a single number
    one: np.ndarray  # (blocks,)
    two: np.ndarray  # (blocks, blocks), with no meaning on the diagonal


def plain(x: np.ndarray, y: np.ndarray) -> float:
    """Spearman's r. NaN where a side is constant, or with fewer than three rows."""
    a, b = _centred_ranks(x), _centred_ranks(y)
    scale = np.sqrt((a @ a) * (b @ b))
    return float(a @ b / scale) if scale and len(x) > 2 else np.nan


def _centred_ranks(x: np.ndarray) -> np.ndarray:
    ordered = np.sort(x)
    return (ordered.searchsorted(x, "left") + ordered.searchsorted(x, "right") - len(x)) / 2


def unbiased(x: np.ndarray, y: np.ndarray, blocks: np.ndarray) -> LeftOut:
    """ρ with no, one and two blocks left out. It is 0 where a side is constant."""
    member = (blocks[:, None] == np.unique(blocks)).astype(float)
    a, b = _leads(x, member), _leads(y, member)
    sums = _triples(a, b, member), _triples(a, a, member), _triples(b, b, member)
    return LeftOut(*map(_scaled, *sums))


def _scaled(xy: np.ndarray, xx: np.ndarray, yy: np.ndarray) -> np.ndarray:
    return xy / np.sqrt(np.where(xx * yy > 0, xx * yy, np.inf))


def _leads(x: np.ndarray, member: np.ndarray) -> np.ndarray:
    """(rows, blocks): how many of another block's rows lie below the row, less those above."""
    order = x.argsort()
    counted = np.vstack([np.zeros(member.shape[1]), member[order].cumsum(0)])
    below = counted[np.searchsorted(x[order], x, "left")]
    above = counted[-1] - counted[np.searchsorted(x[order], x, "right")]
    return (below - above) * (1 - member)


def _triples(a: np.ndarray, b: np.ndarray, member: np.ndarray) -> LeftOut:
    """The sum over triples from three blocks, for leads `a` of x and `b` of y."""
    as_j = a * (b.sum(1, keepdims=True) - b)  # (row i, the block of j)
    as_k = b * (a.sum(1, keepdims=True) - a)  # (row i, the block of k)
    with_two = member.T @ (as_j + as_k) + a.T @ b  # two blocks as (i, j), (i, k) or (j, k)
    with_two += with_two.T
    np.fill_diagonal(with_two, 0)
    with_one = with_two.sum(1) / 2
    total = as_j.sum()
    return LeftOut(total, total - with_one, total - with_one[:, None] - with_one + with_two)
