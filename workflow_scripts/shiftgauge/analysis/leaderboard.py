"""Tables beyond the paper: the leaderboard, ρ over training, and what is missing."""

import numpy as np

from shiftgauge.analysis import statistics as st
from shiftgauge.analysis.paper import INTERVALS
from shiftgauge.analysis.results import Results, wide
from shiftgauge.analysis.scoring import PER_TARGET, Scorer
from shiftgauge.analysis.table import Table


def ceiling(results: Results, repeats: int = 50) -> tuple[float, float]:
    """ρ per condition and per target that a perfect measure would reach.

    The measured errors stand in for the true ones, and are counted again on a simulated sample of
    the scoring set's size. Models share their scoring images and this draws them independently, so
    the true ceiling is somewhat higher.
    """
    rows = results.rows.dropna(subset="target_error")
    sizes = results.scored_images(rows)
    scorer = Scorer(rows, resamples=0)
    counted = np.random.default_rng(0).binomial(sizes, scorer.y, (repeats, len(rows))) / sizes
    found = [
        [
            st.spearman(counted[:, r], scorer.y[r], np.ones((repeats, len(r))))
            for _, r in scorer.complete([], by)
        ]
        for by in (scorer.by, PER_TARGET)
    ]
    per_condition, per_target = (st.average(list(st.average(f, repeats)), 1)[0] for f in found)
    return per_condition, per_target


def leaderboard(results: Results, scorer: Scorer) -> Table:
    rows, baseline = [], scorer.rho("source_error", PER_TARGET)
    for name in results.label_free:
        per_target = scorer.rho(name, PER_TARGET)
        error = scorer.absolute_error(name) if name in results.estimates else np.array([np.nan])
        rows.append(
            {
                "measure": name,
                "sign": scorer.sign(name),
                **st.estimate("rho_per_condition", scorer.rho(name)),
                **st.estimate("rho_per_target", per_target),
                **st.estimate("gain_per_target", per_target - baseline),
                "tau": scorer.tau(name),
                **st.estimate("regret", scorer.regret(name)),
                **st.estimate("absolute_error", error),
                "missing": scorer.missing(name),
            }
        )
    caption = (
        "Every label-free measure. ρ per condition also rewards telling an easy target from a hard "
        "one; ρ per target only ranks models. Gain is ρ per target less source error's, paired. "
        "Regret is the error of the model picked, less the best model's. Sampling noise in the "
        "target error caps ρ near {:.3f} per condition and {:.3f} per target. "
    ).format(*ceiling(results)) + INTERVALS
    return Table("Leaderboard", caption, rows).ranked("rho_per_condition")


def by_step(results: Results, scorer: Scorer) -> Table:
    rows = {name: {"measure": name} for name in results.label_free}
    several = results.long.groupby("model_id")["step"].nunique().max() > 1
    for step, long in results.long.groupby("step") if several else ():
        own = Scorer(wide(long, results.measures), resamples=0)
        for name, row in rows.items():
            row[f"rho_at_{step}"] = own.rho(name, signs=scorer)[0]
    caption = (
        "ρ per condition at each step in the study's `checkpoints`, with the last step's signs."
    )
    return Table("Over training", caption, list(rows.values()) if several else [])


def missing(results: Results, scorer: Scorer) -> Table:
    counts = results.long.groupby(["measure", "reason"]).size().reset_index(name="values")
    caption = "Values left out of every table and figure, and why."
    return Table("Missing values", caption, counts.to_dict("records"))
