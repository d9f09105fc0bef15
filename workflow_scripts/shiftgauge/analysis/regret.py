"""Selection regret: the error of the model that a measure picks, less the best model's."""

import numpy as np

from shiftgauge.analysis import statistics as st
from shiftgauge.analysis.groups import Group
from shiftgauge.analysis.intervals import Kind, Score, average, unbiased_score
from shiftgauge.analysis.scoring import Scorer


def regret(per_target: Scorer, name: str, estimates_error: bool = False) -> Score:
    """The mean over targets. One for which the measure's sign cannot be known is left out."""
    x, scores = per_target.column(name), []
    signs = _signs_from_other_targets(per_target, name)
    for group in per_target.groups(name):
        if sign := signs[group.key] or int(estimates_error):
            scores.append(_of_one_target(sign * x[group.rows], per_target.error[group.rows], group))
    return average(scores)


def _signs_from_other_targets(per_target: Scorer, name: str) -> dict[tuple, int]:
    """For each group, the sign of ρ on the other targets, or 0 if no other target has a ρ.

    Those of other conditions are preferred, since a condition's targets share its models.
    """
    found = per_target.rho_by_group(name)
    keys = np.array(list(found), str).reshape(-1, 3)
    rho = np.array([score.value for score in found.values()])
    signs = {}
    for key, same in zip(found, keys[:, None] == keys, strict=True):
        same_dataset, same_condition, same_target = same.T
        others = np.isfinite(rho) & ~(same_dataset & same_target)
        elsewhere = others & ~(same_dataset & same_condition)
        used = elsewhere if elsewhere.any() else others
        signs[key] = (-1 if rho[used].sum() < 0 else 1) if used.any() else 0
    return signs


def _of_one_target(x: np.ndarray, error: np.ndarray, group: Group) -> Score:
    """The lowest x is picked. Models that tie for it share the pick."""
    kept = group.leaving_out() > 0
    offered = np.where(kept, x, np.inf)
    picked = kept & (offered == offered.min(1, keepdims=True))
    best = np.where(kept, error, np.inf).min(1)
    return unbiased_score(group, st.mean(error, picked)[:, 0] - best, Kind.REGRET)
