"""How well a column predicts `target_error`: within each group of rows, then averaged."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
import pandas as pd

from shiftgauge.analysis import statistics as st
from shiftgauge.analysis.results import CONDITION

PER_TARGET = (*CONDITION, "target")
SPLITS, FITTED_SHARE, FEWEST_TO_HOLD_OUT = 50, 0.7, 30


class Scorer:
    """Scores are arrays: the value on all rows, then one per bootstrap resample.

    The same resamples serve every column, so differences between columns are paired.
    """

    def __init__(
        self,
        rows: pd.DataFrame,
        by: Sequence[str] = CONDITION,
        unit: str = "model_id",
        within: Sequence[str] = CONDITION,
        resamples: int | None = None,
    ) -> None:
        self.rows, self.by, self.unit, self.within = (
            rows.reset_index(drop=True),
            tuple(by),
            unit,
            within,
        )
        self.y = self.rows["target_error"].to_numpy(float)
        if resamples is None:
            resamples = 1000 if len(rows) <= 2000 else 200
        drawn = self.weighting(
            lambda rng, n: rng.multinomial(n, np.full(n, 1 / n), resamples), resamples
        )
        self.weights = np.vstack([np.ones(len(rows)), drawn])
        self.groups = cache(lambda by: self.rows.groupby(list(by), sort=False).indices)
        self.by_group = cache(self._by_group)
        self._ranked_y = cache(
            lambda rows: st.ranks(self.y[list(rows)], self.weights[:, list(rows)])
        )

    def weighting(
        self, draw: Callable[[np.random.Generator, int], np.ndarray], count: int
    ) -> np.ndarray:
        """Row weights from `draw`, which weights the n units of a stratum `count` times."""
        weights, rng = np.zeros((count, len(self.rows))), np.random.default_rng(0)
        for rows in self.rows.groupby(list(self.within)).indices.values():
            units, names = pd.factorize(self.rows[self.unit].iloc[rows])
            weights[:, rows] = draw(rng, len(names))[:, units]
        return weights

    def splits(self, count: int = SPLITS) -> np.ndarray:
        """Weights that are 1 on a random 70% of each condition's models."""
        return self.weighting(
            lambda rng, n: rng.random((count, n)).argsort(1) < round(FITTED_SHARE * n), count
        )

    @property
    def can_hold_out(self) -> bool:
        return self.rows.groupby(CONDITION)["model_id"].nunique().min() >= FEWEST_TO_HOLD_OUT

    def column(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy(float)

    def complete(
        self, columns: Sequence[str], by: Sequence[str] = ()
    ) -> Iterator[tuple[tuple, np.ndarray]]:
        """Each group's key, and its rows that have the target error and all of `columns`."""
        known = np.isfinite(sum(map(self.column, columns), self.y))
        for key, rows in self.groups(tuple(by) or self.by).items():
            if known[rows].any():
                yield key, rows[known[rows]]

    def _by_group(self, name: str, by: tuple[str, ...]) -> dict[tuple, np.ndarray]:
        x, found = self.column(name), {}
        for key, rows in self.complete([name], by):
            weights = self.weights[:, rows]
            whole = len(rows) == len(self.groups(by)[key])
            y = self._ranked_y(tuple(rows)) if whole else st.ranks(self.y[rows], weights)
            found[key] = st.pearson(st.ranks(x[rows], weights), y, weights)
        return found

    def average(self, scores: list[np.ndarray]) -> np.ndarray:
        return st.average(scores, len(self.weights))

    def sign(self, name: str) -> int:
        """The one sign, over all groups, that makes the correlation positive."""
        return -1 if self.average(list(self.by_group(name, self.by).values()))[0] < 0 else 1

    def rho(
        self,
        name: str,
        by: Sequence[str] = (),
        dataset: str | None = None,
        signs: "Scorer | None" = None,
    ) -> np.ndarray:
        """Mean ρ over groups, with the sign that this scorer, or else `signs`, gives the column."""
        found = self.by_group(name, tuple(by) or self.by)
        chosen = [scores for key, scores in found.items() if dataset in (None, key[0])]
        return (signs or self).sign(name) * self.average(chosen)

    def rho_between(self, name: str, other: str) -> np.ndarray:
        x, y = self.column(name), self.column(other)
        groups = self.complete([name, other])
        return self.average([st.spearman(x[r], y[r], self.weights[:, r]) for _, r in groups])

    def absolute_error(self, name: str) -> np.ndarray:
        gap = np.abs(self.column(name) - self.y)
        return self.average(
            [st.mean(gap[r], self.weights[:, r])[:, 0] for _, r in self.complete([name])]
        )

    def regret(self, name: str) -> np.ndarray:
        """Error of the model that the column picks for a target, less the best model's."""
        x, found = self.sign(name) * self.column(name), []
        for _, rows in self.complete([name], PER_TARGET):
            weights, y = self.weights[:, rows], self.y[rows]
            offered = np.where(weights > 0, x[rows], np.inf)
            picked = st.mean(y, weights * (offered == offered.min(1, keepdims=True)))[:, 0]
            found.append(picked - np.where(weights > 0, y, np.inf).min(1))
        return self.average(found)

    def tau(self, name: str) -> float:
        from scipy.stats import kendalltau

        x = self.sign(name) * self.column(name)
        found = [
            kendalltau(x[r], self.y[r]).statistic for _, r in self.complete([name]) if len(r) > 2
        ]
        return st.average(found, 1)[0]

    def missing(self, name: str) -> int:
        return int(np.sum(np.isnan(self.column(name)) | np.isnan(self.y)))

    def regression(
        self, columns: Sequence[str], joint: bool, fitted: np.ndarray, held_out: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """ρ and R² of a ridge regression on `columns`, one of each per weighting in `fitted`.

        In-sample, each condition is scored on its own z-scores. Held out, the rows without weight
        are scored, under the scaling of the rows that were fitted.
        """
        data = np.array([*map(self.column, columns), self.y])
        groups, rho, r2 = [rows for _, rows in self.complete(columns)], [], []

        def fit(rows: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
            centre, deviation = st.scaling(data[:, rows], fitted[:, None, rows])
            z = (data[:, rows] - centre) / deviation
            return st.ridge(z[:, :-1], z[:, -1], fitted[:, rows]), (centre, deviation)

        shared = fit(np.concatenate(groups)) if joint and groups else None
        for rows in groups:
            coefficients, (centre, deviation) = shared or fit(rows)
            weights = 1 - fitted[:, rows] if held_out else fitted[:, rows]
            if shared and not held_out:
                centre, deviation = st.scaling(data[:, rows], weights[:, None])
            z = (data[:, rows] - centre) / deviation
            predicted = (coefficients[..., None] * z[:, :-1]).sum(1)
            rho.append(st.spearman(predicted, self.y[rows], weights))
            r2.append(st.r_squared(predicted, z[:, -1], weights))
        return st.average(rho, len(fitted)), st.average(r2, len(fitted))
