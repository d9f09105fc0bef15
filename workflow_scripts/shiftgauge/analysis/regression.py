"""The ridge regressions of Table 1: one shared by all conditions (joint), or one for each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shiftgauge.analysis import statistics as st
from shiftgauge.analysis.groups import Group, units
from shiftgauge.analysis.intervals import Kind, Score, average, biased_score, rho_score
from shiftgauge.analysis.scoring import Scorer

SPLITS, FITTED_SHARE, FEWEST_TO_HOLD_OUT = 50, 0.7, 30
WITHHELD = f"withheld: a condition has under {FEWEST_TO_HOLD_OUT} models"
FEWEST_FOR_AN_INTERVAL = 10  # in simulation, conditions of 6 covered as little as 80%
TOO_FEW = f"a regression needs {FEWEST_FOR_AN_INTERVAL} independent models in each condition"


class Scores(NamedTuple):
    rho: Score
    r2: Score


def can_hold_out(scorer: Scorer) -> bool:
    counts = [numbers.max() + 1 for _, numbers in units(scorer.table, scorer.design)]
    return min(counts, default=0) >= FEWEST_TO_HOLD_OUT


def splits(scorer: Scorer, count: int = SPLITS) -> np.ndarray:
    """Row weights (count, rows) that are 1 on a random 70% of each condition's trials."""
    weights, rng = np.zeros((count, len(scorer.table))), np.random.default_rng(0)
    for rows, numbers in units(scorer.table, scorer.design):
        trials = numbers.max() + 1
        fitted = rng.random((count, trials)).argsort(1) < round(FITTED_SHARE * trials)
        weights[:, rows] = fitted[:, numbers]
    return weights


def in_sample(scorer: Scorer, columns: Sequence[str], joint: bool) -> Scores:
    """Fitted and scored on the same rows, and again without each block for the intervals."""
    groups = scorer.groups(*columns)
    count = max((group.blocks.max() + 1 for group in groups), default=0)
    fitted = np.ones((1 + count, len(scorer.table)))
    for group in groups:
        fitted[1 + group.blocks, group.rows] = 0
    rho, r2 = [], []
    for group, predicted, error, weights in _predictions(scorer, columns, joint, fitted, False):
        own = np.append(0, 1 + np.unique(group.blocks))
        predicted, error, weights = predicted[own], error[own], weights[own]
        # Ranks jump when the fit changes, so what refitting does is read from Pearson's r.
        refitting = st.pearson(predicted, error, weights) - st.pearson(predicted[0], error, weights)
        rho.append(
            rho_score(group, predicted[0], scorer.error[group.rows])
            + biased_score(group, np.nan_to_num(refitting), Kind.DIFFERENCE)
        )
        r2.append(biased_score(group, st.r_squared(predicted, error, weights), Kind.R_SQUARED))
    scores = [average(rho), average(r2)]
    if joint:
        scores = [score.as_one_stratum() for score in scores]
    if any(len(np.unique(group.blocks)) < FEWEST_FOR_AN_INTERVAL for group in groups):
        scores = [replace(score, withheld=TOO_FEW) for score in scores]
    return Scores(*scores)


def mean_scores(
    scorer: Scorer, columns: Sequence[str], joint: bool, splits: np.ndarray | None = None
) -> tuple[float, float]:
    """ρ and R² with no interval: on the rows that `splits` hold out, or else in-sample."""
    fitted = np.ones((1, len(scorer.table))) if splits is None else splits
    rho, r2 = [], []
    for group, predicted, error, weights in _predictions(
        scorer, columns, joint, fitted, held_out=splits is not None
    ):
        rho.append(st.defined_mean(st.spearman(predicted, scorer.error[group.rows], weights)))
        r2.append(st.defined_mean(st.r_squared(predicted, error, weights)))
    return st.defined_mean(rho), st.defined_mean(r2)


class _Fit(NamedTuple):
    """One regression for each weighting. The last variable is the target error."""

    coefficients: np.ndarray
    centre: np.ndarray
    deviation: np.ndarray


def _fit(data: np.ndarray, weights: np.ndarray) -> _Fit:
    centre, deviation = st.scaling(data, weights[:, None])
    z = (data - centre) / deviation
    return _Fit(st.ridge(z[:, :-1], z[:, -1], weights), centre, deviation)


def _predictions(
    scorer: Scorer, columns: Sequence[str], joint: bool, fitted: np.ndarray, held_out: bool
) -> Iterator[tuple[Group, np.ndarray, np.ndarray, np.ndarray]]:
    """Each condition, its predicted and true z-scores per weighting, and the weights to score.

    In-sample, a condition is scored on its own z-scores. Held out, the rows without weight are
    scored, under the scaling of the rows that were fitted.
    """
    data = np.array([*map(scorer.column, columns), scorer.error])
    groups, shared = scorer.groups(*columns), None
    if joint and groups:
        rows = np.concatenate([group.rows for group in groups])
        shared = _fit(data[:, rows], fitted[:, rows])
    for group in groups:
        own, weights = data[:, group.rows], fitted[:, group.rows]
        fit = shared or _fit(own, weights)
        if held_out:
            z, weights = (own - fit.centre) / fit.deviation, 1 - weights
        else:
            z = st.z_scores(own, weights[:, None])
        predicted = (fit.coefficients[..., None] * z[:, :-1]).sum(1)
        yield group, predicted, z[:, -1], weights
