"""The variance of a statistic, from its values with blocks of units left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Influence(NamedTuple):
    """How the blocks of one stratum move a statistic. Those of several statistics add up.

    The squares of `single` sum to the jackknife's variance. That counts twice what arises between
    two blocks, as ranks do, and the squares of `pairs` sum to the excess (Efron and Stein 1981).
    Both have NaN for a block that played no part.
    """

    single: np.ndarray
    pairs: np.ndarray  # in the order (1, 0), (2, 0), (2, 1), (3, 0), ...

    @property
    def blocks(self) -> int:
        return int(np.isfinite(self.single).sum())

    def times(self, factor: float) -> "Influence":
        return Influence(factor * self.single, factor * self.pairs)


def influence(
    blocks: np.ndarray, without_one: np.ndarray, without_two: np.ndarray | None = None
) -> Influence:
    """From the values without each of the numbered `blocks`, and perhaps without each two."""
    n, size = len(blocks), blocks.max() + 1
    single = np.full(size, np.nan)
    single[blocks] = (without_one.mean() - without_one) * np.sqrt((n - 1) / n)
    if without_two is None:
        return Influence(single, np.zeros(0))
    values = without_two * (1 - np.eye(n))
    sums = values.sum(1)
    between = values - (sums[:, None] + sums) / (n - 2) + sums.sum() / ((n - 1) * (n - 2))
    pairs = np.full((size, size), np.nan)
    pairs[blocks[:, None], blocks] = between * np.sqrt((n - 2) * (n - 3) / (n * (n - 1)))
    return Influence(single, pairs[np.tri(size, k=-1, dtype=bool)])


def added(influences: Sequence[Influence]) -> Influence:
    if len(influences) == 1:
        return influences[0]
    return Influence(_sum([i.single for i in influences]), _sum([i.pairs for i in influences]))


def _sum(arrays: list[np.ndarray]) -> np.ndarray:
    padded = np.full((len(arrays), max(map(len, arrays))), np.nan)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return np.where(np.isnan(padded).all(0), np.nan, np.nansum(padded, axis=0))


def variance(strata: Sequence[Influence]) -> tuple[float, float]:
    """The variance over independent strata, and Satterthwaite's degrees of freedom."""
    each = np.array([np.nansum(stratum.single**2) for stratum in strata])
    if (total := each.sum()) < 1e-20:
        return 0.0, np.nan
    freedom = total**2 / np.sum(each**2 / [stratum.blocks - 1 for stratum in strata])
    if len(strata) == 1:  # too noisy to correct: in simulation, coverage would fall under 92%
        return total, freedom
    excess = sum(np.nansum(stratum.pairs**2) for stratum in strata)
    share = max(1 - excess / total, 0.5)  # what is counted twice is at most half
    return share * total, share**2 * freedom  # a smaller variance, with the same noise
