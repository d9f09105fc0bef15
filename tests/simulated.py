"""Studies drawn from a known population, and how often the intervals cover its values.

`python tests/simulated.py [REPEATS [weak]]` prints the coverage table of docs/analysis.md.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

from shiftgauge.analysis import regression
from shiftgauge.analysis.groups import PER_MODEL, PER_TARGET
from shiftgauge.analysis.regret import regret
from shiftgauge.analysis.results import UNIT
from shiftgauge.analysis.scoring import Scorer

# A column is the error's normal score plus noise. These give ρ of 0.89 and 0.78 on one target.
NOISE = {"good": 0.487, "fair": 0.765}


def draw(rng, conditions, trials, targets=1, splits=1):
    """Rows of one trial share 60% of their variance. Later targets are harder."""
    shape = (conditions, trials, splits, targets)
    condition, trial, split, target = np.indices(shape).reshape(4, -1)

    def normal():
        shared = rng.normal(size=(conditions, trials, 1, 1))
        return (0.6**0.5 * shared + 0.4**0.5 * rng.normal(size=shape)).ravel()

    score = normal() + target / max(targets - 1, 1)
    columns = {name: 0.3 + 0.05 * (score + noise * normal()) for name, noise in NOISE.items()}
    return pd.DataFrame(
        {
            "dataset": 0,
            "condition": condition,
            "model_id": (condition * trials + trial) * splits + split,
            "target": condition * targets + target,
            UNIT: trial,
            "target_error": 0.3 + 0.05 * score,
            **columns,
        }
    )


def true_rho(name, targets=1):
    """Exact: ρ = 12 P(x₁ > x₂, y₁ > y₃) − 3, a normal orthant for each three targets."""
    spread = np.hypot(1, NOISE[name])
    means = np.arange(targets) / max(targets - 1, 1)
    first, second, third = (m.ravel() for m in np.meshgrid(means, means, means))
    differences = stats.multivariate_normal(cov=[[2 * spread**2, 1], [1, 2]], seed=0)
    return 12 * np.mean(differences.cdf(np.c_[first - second, first - third])) - 3


def covers(score, truth):
    """1 or 0, or NaN where there is no interval."""
    low, high = score.interval()
    return np.nan if np.isnan(low) else float(low <= truth <= high)


def rho_coverage(repeats, conditions, trials, targets=1, splits=1):
    """For each simulated study, whether ρ and a paired difference were covered."""
    rng = np.random.default_rng(0)
    good, fair = true_rho("good", targets), true_rho("fair", targets)
    found = []
    for _ in range(repeats):
        scorer = Scorer(draw(rng, conditions, trials, targets, splits))
        rho, other = scorer.rho("good"), scorer.rho("fair")
        found.append({"ρ": covers(rho, good), "difference": covers(rho - other, good - fair)})
    return pd.DataFrame(found)


def true_values(rng, trials, targets, splits):
    """From a very large study. Regret depends on the number of models, so from very many."""
    rows = draw(rng, 1, 200_000, targets)
    x, y = rows[["good", "fair"]].to_numpy(), rows["target_error"].to_numpy()
    x, y = x - x.mean(0), y - y.mean()
    predicted = x @ np.linalg.lstsq(x, y)[0]
    each = draw(rng, 20_000, trials, targets, splits)
    good, error = (
        each[name].to_numpy().reshape(20_000, -1, targets) for name in ("good", "target_error")
    )
    picked = np.take_along_axis(error, good.argmin(1)[:, None], 1)[:, 0]
    return {
        "absolute error": 0.05 * NOISE["good"] * (2 / np.pi) ** 0.5,
        "regret": np.mean(picked - error.min(1)),
        "R² alone": stats.pearsonr(x[:, 0], y)[0] ** 2,
        "regression ρ": stats.spearmanr(predicted, y)[0],
        "regression R²": stats.pearsonr(predicted, y)[0] ** 2,
    }


def other_coverage(repeats, conditions, trials, targets=1, splits=1):
    """The same for every other statistic that has an interval."""
    rng, found = np.random.default_rng(1), []
    true, rho = true_values(rng, trials, targets, splits), true_rho("good")
    for _ in range(repeats):
        rows = draw(rng, conditions, trials, targets, splits)
        scorer, per_target = Scorer(rows), Scorer(rows, PER_TARGET)
        alone = regression.in_sample(scorer, ["good"], joint=False)
        covered = {
            "ρ per target": covers(per_target.rho("good"), rho),
            "absolute error": covers(scorer.absolute_error("good"), true["absolute error"]),
            "regret": covers(regret(per_target, "good", True), true["regret"]),
            "R² alone": covers(alone.r2, true["R² alone"]),
        }
        for mode in ("joint", "stratified"):
            scores = regression.in_sample(scorer, ["good", "fair"], joint=mode == "joint")
            covered[f"ρ {mode}"] = covers(scores.rho, true["regression ρ"])
            covered[f"R² {mode}"] = covers(scores.r2, true["regression R²"])
        found.append(covered)
    return pd.DataFrame(found)


def shifts_coverage(repeats, kinds, models=4):
    """Models that see the same corruptions at five severities, each with a little noise."""
    rng, found = np.random.default_rng(1), []

    def study(kinds):
        sets = draw(rng, 1, kinds, 5)
        rows = pd.concat(sets.assign(model_id=model) for model in range(models))
        return rows.assign(good=rows["good"] + rng.normal(0, 0.005, len(rows)))

    large = study(40_000)
    x, y = large["good"], large["target_error"]
    rho, r2, gap = stats.spearmanr(x, y)[0], stats.pearsonr(x, y)[0] ** 2, np.mean(abs(x - y))
    for _ in range(repeats):
        scorer = Scorer(study(kinds), PER_MODEL)
        found.append(
            {
                "ρ": covers(scorer.rho("good"), rho),
                "R² alone": covers(scorer.r_squared("good"), r2),
                "absolute error": covers(scorer.absolute_error("good"), gap),
            }
        )
    return pd.DataFrame(found)


if __name__ == "__main__":
    repeats, table = int(sys.argv[1]) if sys.argv[1:] else 1000, {}
    if "weak" in sys.argv:
        NOISE.update(good=1.73, fair=3.0)  # ρ of 0.48
    sizes = [(c, n, t, 1) for c, n in ((7, 13), (7, 30), (21, 12)) for t in (1, 2)]
    for size in (*sizes, (7, 13, 2, 3), (40, 6, 2, 1), (3, 10, 1, 1), (1, 20, 1, 1), (1, 10, 2, 1)):
        both = pd.concat([rho_coverage(repeats, *size), other_coverage(repeats, *size)], axis=1)
        table["{} × {}, {} targets, {} splits".format(*size)] = both.mean()
    for kinds in (10, 19):
        table[f"{kinds} corruptions"] = shifts_coverage(repeats, kinds).mean()
    print((100 * pd.DataFrame(table).T[both.columns]).round(1).to_string())
