"""Choosing the default error estimate from several studies, and scoring it on data it never saw.

Two candidates are fitted: the single measure with the least absolute error, and a non-negative
combination. Each is scored leaving out one target at a time, and one dataset at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shiftgauge.analysis import shifts
from shiftgauge.analysis import statistics as st
from shiftgauge.analysis.results import Results
from shiftgauge.analysis.scoring import PER_TARGET, Scorer
from shiftgauge.analysis.table import Table
from shiftgauge.files import write_json
from shiftgauge.measures.formula import COVERAGE, Formula, as_error, scale

SINGLES = ("source_error", "atc", "atc_entropy", "doc", "cot")  # all that need only logits
INGREDIENTS = (*SINGLES, "nuclear_norm")
BASELINES = ("source_error", "entropy_target", "atc")
HEAVY = 0.2  # a shift that adds this much error


def _rows(results: Results) -> pd.DataFrame:
    rows, about = results.rows, results.about["datasets"]
    sizes = [
        about[d]["scored_images"][t] for d, t in zip(rows["dataset"], rows["target"], strict=True)
    ]
    # The severities of one corruption are left out together.
    shifted = results.about["experiment"] == "shifts"
    kind = rows["target"].str.rsplit("-", n=1).str[0] if shifted else rows["target"]
    rows = rows.assign(study=results.name, size=sizes, left_out=rows["dataset"] + "/" + kind)
    return rows.dropna(subset=[*INGREDIENTS, "target_error"])


def _with_interval(formula: Formula, rows: pd.DataFrame) -> Formula:
    """Wide enough on each side for the dataset that needs it most."""
    estimate, tail = formula.estimate(rows), (1 - COVERAGE) / 2
    misses = ((rows["target_error"] - estimate) / scale(estimate, rows["source_error"])).groupby(
        rows["dataset"]
    )
    below, above = -misses.quantile(tail).min(), misses.quantile(1 - tail).max()
    return replace(formula, below=round(max(below, 0), 3), above=round(max(above, 0), 3))


def best_single(rows: pd.DataFrame) -> Formula:
    gaps = rows[list(SINGLES)].sub(rows["target_error"], axis=0).abs()
    return _with_interval(
        Formula({gaps.groupby(rows["dataset"]).mean().mean().idxmin(): 1.0}), rows
    )


def combination(rows: pd.DataFrame) -> Formula:
    from scipy.optimize import nnls

    root = (
        rows.groupby("dataset")["dataset"].transform("size").to_numpy(float) ** -0.5
    )  # datasets count equally
    x = np.column_stack([as_error(name, rows[name]) for name in INGREDIENTS])
    weights = nnls(x * root[:, None], rows["target_error"] * root)[0].round(3)
    return _with_interval(
        Formula({n: w for n, w in zip(INGREDIENTS, weights.tolist(), strict=True) if w}), rows
    )


def held_out(rows: pd.DataFrame, fit: Callable[[pd.DataFrame], Formula], by: str) -> pd.DataFrame:
    """Each row's estimate, and whether its interval covers, from a fit that lacked its group."""
    found = []
    for _, own in rows.groupby(by):
        formula = fit(rows.drop(own.index))
        estimate = formula.estimate(own)
        low, high = formula.interval(estimate, own["source_error"], own["size"])
        covered = own["target_error"].between(low, high)
        found.append(pd.DataFrame({"estimate": estimate, "covered": covered, "width": high - low}))
    return pd.concat(found).loc[rows.index]


def _scores(scorer: Scorer, name: str, shifted: bool) -> dict[str, np.ndarray]:
    """Studies of corrupted sets have too few models to rank."""
    scores = {"rho_per_condition": scorer.rho(name)}
    if not shifted:
        scores |= {"rho_per_target": scorer.rho(name, PER_TARGET), "regret": scorer.regret(name)}
    return scores | (
        {} if name == "entropy_target" else {"absolute_error": scorer.absolute_error(name)}
    )


def build_estimator(studies: Sequence[Results], folder: Path) -> None:
    """Write the fitted formula and its tables, if there are two datasets to leave one out."""
    studies = [
        results for results in studies if {*INGREDIENTS, *BASELINES} <= set(results.measures)
    ]
    if len({dataset for results in studies for dataset in results.datasets}) < 2:
        return
    rows = pd.concat(map(_rows, studies), ignore_index=True)
    fits, protocols = (
        {"single": best_single, "combination": combination},
        {"target": "left_out", "dataset": "dataset"},
    )
    tried = {
        f"{name}, {unit} left out": held_out(rows, fit, by)
        for name, fit in fits.items()
        for unit, by in protocols.items()
    }
    rows = rows.assign(**{name: found["estimate"] for name, found in tried.items()})
    table, paired, gains = [], [], []
    for results in studies:
        own, shifted = rows[rows["study"] == results.name], results.about["experiment"] == "shifts"
        scorer = shifts.across_sets(own) if shifted else Scorer(own)
        scores = {name: _scores(scorer, name, shifted) for name in (*tried, *BASELINES)}
        for name, cells in scores.items():
            row: dict[str, Any] = {"results": results.name, "estimator": name}
            for cell, values in cells.items():
                row |= st.estimate(cell, values)
            if name in tried:
                found = tried[name].loc[own.index]
                heavy = found[own["target_error"] - own["source_error"] > HEAVY]
                row |= {"coverage": found["covered"].mean(), "width": found["width"].mean()}
                row |= {
                    "coverage_heavy": heavy["covered"].mean(),
                    "width_heavy": heavy["width"].mean(),
                }
            table.append(row)
        combined, single = (f"{name}, dataset left out" for name in ("combination", "single"))
        for first, second in (
            (combined, single),
            (combined, "source_error"),
            (single, "source_error"),
        ):
            row = {"results": results.name, "estimator": first, "less": second}
            for cell in scores[first]:
                row |= st.estimate(cell, scores[first][cell] - scores[second][cell])
            paired.append(row)
        gains.append(scores[single]["absolute_error"] - scores[combined]["absolute_error"])

    shortest = min(map(len, gains))
    gain = st.estimate("gain", np.mean([each[:shortest] for each in gains], 0))
    chosen = "combination" if gain["gain_low"] > 0 else "single"
    write_json(folder / "estimator.json", asdict(fits[chosen](rows)))
    label = " ".join(f"{results.name}: {results.label}" for results in studies if results.label)
    caption = (
        "Each fit lacked the target, or the dataset, that it is scored on. Coverage and width are "
        f"of the {COVERAGE:.0%} interval; heavy shifts add over {HEAVY} to the error."
    )
    Table("The default estimator", caption, table).write(folder / "held_out", "estimator", label)
    caption = (
        "Averaged over studies, the combination's absolute error is lower than the best single "
        "measure's by {gain:.4f} [{gain_low:.4f}, {gain_high:.4f}], so the default is the "
    ).format(**gain) + f"{chosen}."
    Table("Paired differences", caption, paired).write(folder / "paired", "estimator", label)
