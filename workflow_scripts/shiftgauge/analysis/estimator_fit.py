"""Fitting the error estimate's constants to cases whose true error is known.

A case is one model on one target. A pool is the cases of several models on the same rows.
docs/estimate.md lists the columns.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from shiftgauge.measures.estimator import formula
from shiftgauge.measures.estimator.constants import Constants
from shiftgauge.measures.estimator.evidence import Evidence
from shiftgauge.measures.estimator.formula import Disagreement, Opinion

ALONE, POOL, PAIR, ENCODER = "outputs alone", "all other models", "one other model", "DINOv2"
ENCODER_MODEL = "dinov2_logreg"
# The last two scenarios repeat the rows of others, or are easy.
SCENARIOS = {"natural": 1, "balance": 1, "both": 1, "100 rows": 0.3, "no shift": 0.5}
# Each end may miss this share of the fitted cases. It is under half of what a 90% interval allows,
# as unseen families and the hardest scenario miss more often.
TAIL = 0.02
START = Constants(1, (0, 0, 0), (0, 0, 0), (0, 0, 0), 0)


@dataclass(frozen=True)
class Batch:
    """Pools of one size, as the arrays that `formula` takes."""

    opinion: str  # ALONE, POOL or PAIR
    rows: np.ndarray  # (pools, models): each case's place in the table
    evidence: Evidence
    disagreement: Disagreement | None = None


def _batches(cases: pd.DataFrame) -> Iterator[Batch]:
    columns = cases[list(Evidence._fields)].to_numpy(float).T

    def batch(opinion: str, rows: np.ndarray, *shares: np.ndarray) -> Batch:
        heard = 1 - np.eye(rows.shape[1])
        disagreement = Disagreement(shares[0], shares[1], heard) if shares else None
        return Batch(opinion, rows, Evidence(*columns[:, rows]), disagreement)

    yield batch(ALONE, np.arange(len(cases))[:, None])
    pools = list(cases.groupby("pool").indices.values())
    for size in sorted({len(pool) for pool in pools} - {1}):
        rows = np.array([pool for pool in pools if len(pool) == size])
        shares = [
            np.stack(cases[f"{side}_disagreement"].to_numpy()[rows.flat]).reshape(-1, size, size)
            for side in ("source", "target")
        ]
        yield batch(POOL, rows, *shares)
        pairs = np.transpose(np.triu_indices(size, 1))
        of_pairs = (s[:, pairs[:, :, None], pairs[:, None, :]].reshape(-1, 2, 2) for s in shares)
        yield batch(PAIR, rows[:, pairs].reshape(-1, 2), *of_pairs)


class Trials:
    """Each case under each kind of second opinion, as the rows of `table`."""

    def __init__(self, cases: pd.DataFrame) -> None:
        self.batches = list(_batches(cases))
        models, parts = cases["model"].to_numpy(), []
        for batch in self.batches:
            other = np.where(batch.opinion == PAIR, models[batch.rows[:, ::-1]].ravel(), "")
            opinion = np.where(other == ENCODER_MODEL, ENCODER, batch.opinion)
            parts.append(cases.iloc[batch.rows.ravel()].assign(opinion=opinion, other=other))
        self.table = table = pd.concat(parts, ignore_index=True)
        self.evidence = Evidence(*table[list(Evidence._fields)].to_numpy(float).T)
        self.truth = table["target_error"].to_numpy()
        self.alone = (table["opinion"] == ALONE).to_numpy()
        sizes = table.groupby(["opinion", "scenario", "family"])["pool"].transform("size")
        self.equal_weights = 1 / sizes.to_numpy()  # of each scenario in each family
        self.weights = self.equal_weights * table["scenario"].map(SCENARIOS).to_numpy()

    def pools(self) -> Iterator[np.ndarray]:
        """The rows of `table` that make up each pool of several models."""
        start = 0
        for batch in self.batches:
            if batch.disagreement:
                yield from start + np.arange(batch.rows.size).reshape(batch.rows.shape)
            start += batch.rows.size

    def found(self, c: Constants) -> formula.Found:
        each = [formula.found(b.evidence, c, b.disagreement) for b in self.batches]
        return formula.Found(*np.hstack([np.reshape(one, (len(one), -1)) for one in each]))

    def opinions(self, c: Constants) -> Opinion:
        """Zeros for a case that hears no other model."""
        each = [
            np.reshape(
                Opinion.of(b.evidence, formula.from_outputs(b.evidence, c), b.disagreement)
                if b.disagreement
                else np.zeros((len(Opinion._fields), b.rows.size)),
                (-1, b.rows.size),
            )
            for b in self.batches
        ]
        return Opinion(*np.hstack(each))


def _least_miss(
    misses: Callable[[np.ndarray], np.ndarray], weights: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """The least weighted mean of |miss|, rounded off near 0 so that it has a gradient."""
    from scipy.optimize import minimize

    return minimize(lambda x: weights @ np.hypot(misses(x), 0.01), start, method="L-BFGS-B").x


def _room(terms: np.ndarray, needed: np.ndarray, weights: np.ndarray) -> tuple[float, ...]:
    """Non-negative quantile regression of the room `needed` on `terms`, through its dual."""
    from scipy.optimize import linprog

    bounds = np.outer(weights, (-TAIL, 1 - TAIL))
    solved = linprog(-needed, terms.T, np.zeros(terms.shape[1]), bounds=bounds)
    return _rounded(-solved.ineqlin.marginals)


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple((np.round(values, 3) + 0.0).tolist())


def fit(trials: Trials, used: np.ndarray) -> Constants:
    """The constants from the `used` rows of `trials.table`, each stage after the one before."""
    alone, helped = used & trials.alone, used & ~trials.alone
    e, truth = Evidence(*np.array(trials.evidence)[:, alone]), trials.truth[alone]

    best = _least_miss(
        lambda x: formula.from_outputs(e, START._replace(hidden_errors=np.exp(x[0]))) - truth,
        trials.weights[alone],
        np.log([START.hidden_errors]),
    )
    c = START._replace(hidden_errors=_rounded(np.exp(best))[0])

    estimate = formula.from_outputs(e, c)
    low, high = formula.sampling_interval(e, estimate)
    terms, weights = formula.interval_terms(e, estimate), trials.equal_weights[alone]
    c = c._replace(
        below=_room(terms, low - truth, weights), above=_room(terms, truth - high, weights)
    )

    e, truth = Evidence(*np.array(trials.evidence)[:, helped]), trials.truth[helped]
    estimate, others = formula.from_outputs(e, c), Opinion(*np.array(trials.opinions(c))[:, helped])
    best = _least_miss(
        lambda x: formula.with_opinion(e, estimate, others, c._replace(trust=tuple(x)))[0] - truth,
        trials.weights[helped],
        np.array(START.trust),
    )
    c = c._replace(trust=_rounded(best))

    def quantile_loss(narrowing: float) -> float:
        _, low, high, _ = trials.found(c._replace(narrowing=narrowing))
        outside = (low - trials.truth).clip(0) + (trials.truth - high).clip(0)
        return trials.equal_weights[helped] @ (TAIL * (high - low) + outside)[helped]

    return c._replace(narrowing=min((tenths / 10 for tenths in range(9)), key=quantile_loss))


def held_out(trials: Trials) -> dict[str, Constants]:
    """For each group of related families, the constants fitted without it."""
    groups = trials.table["group"].to_numpy()
    return {group: fit(trials, groups != group) for group in dict.fromkeys(groups)}
