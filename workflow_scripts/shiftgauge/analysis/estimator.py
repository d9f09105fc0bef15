"""Choosing the default error estimate from several studies, and scoring it on data it never saw.

Two candidates are fitted: the single measure with the least absolute error, and a non-negative
combination. Small samples get a third, the best measure that assumes no class balance. Each is
scored leaving out one target at a time, and one dataset at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from shiftgauge.analysis import shifts
from shiftgauge.analysis import statistics as st
from shiftgauge.analysis.results import Results
from shiftgauge.analysis.scoring import PER_TARGET, Scorer
from shiftgauge.analysis.table import Table
from shiftgauge.files import write_json
from shiftgauge.measures.formula import COVERAGE, Formula, apply, as_error, scale

PRIOR_FREE = ("source_error", "atc", "atc_entropy", "doc")  # these assume no class balance
SINGLES = (*PRIOR_FREE, "cot")  # every error estimate that needs only one model's logits
INGREDIENTS = (*SINGLES, "nuclear_norm")
BASELINES = ("source_error", "entropy_target", "atc")
PROTOCOLS = {"target left out": "left_out", "dataset left out": "dataset"}
RESAMPLES = 1000
HEAVY = 0.2  # a shift that adds this much error


def _rows(results: Results) -> pd.DataFrame:
    rows, sizes = results.rows, results.scored_images(results.rows)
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


def best_single(rows: pd.DataFrame, names: Sequence[str] = SINGLES) -> Formula:
    gaps = rows[list(names)].sub(rows["target_error"], axis=0).abs()
    best = gaps.groupby(rows["dataset"]).mean().mean().idxmin()
    return _with_interval(Formula({best: 1.0}), rows)


def prior_free(rows: pd.DataFrame) -> Formula:
    return best_single(rows, PRIOR_FREE)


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
        rest = rows.drop(own.index)
        estimate, low, high = apply(fit(rest), prior_free(rest), own, own["size"])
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


def _interval_cells(found: pd.DataFrame, rows: pd.DataFrame) -> dict[str, float]:
    parts = {"": found, "_heavy": found[rows["target_error"] - rows["source_error"] > HEAVY]}
    return {
        name + suffix: part[column].mean()
        for suffix, part in parts.items()
        for name, column in (("coverage", "covered"), ("width", "width"))
    }


def _cells(scores: dict[str, np.ndarray]) -> dict[str, float]:
    return {k: v for cell, values in scores.items() for k, v in st.estimate(cell, values).items()}


def build_estimator(studies: Sequence[Results], folder: Path) -> None:
    """Write the fitted formulas and their tables, if there are two datasets to leave one out."""
    studies = [each for each in studies if {*INGREDIENTS, *BASELINES} <= set(each.measures)]
    if len({dataset for results in studies for dataset in results.datasets}) < 2:
        return
    rows = pd.concat(map(_rows, studies), ignore_index=True)
    fits: dict[str, Callable[[pd.DataFrame], Formula]] = {
        "single": best_single,
        "combination": combination,
        "prior-free": prior_free,
    }
    tried = {
        f"{name}, {protocol}": held_out(rows, fit, by)
        for name, fit in fits.items()
        for protocol, by in PROTOCOLS.items()
    }
    rows = rows.assign(**{name: found["estimate"] for name, found in tried.items()})
    table, paired = [], []
    changes: dict[str, list[np.ndarray]] = {protocol: [] for protocol in PROTOCOLS}
    for results in studies:
        own, shifted = rows[rows["study"] == results.name], results.about["experiment"] == "shifts"
        scorer = shifts.across_sets(own, RESAMPLES) if shifted else Scorer(own, resamples=RESAMPLES)
        scores = {name: _scores(scorer, name, shifted) for name in (*tried, *BASELINES)}
        for name, cells in scores.items():
            interval = _interval_cells(tried[name].loc[own.index], own) if name in tried else {}
            table.append({"results": results.name, "estimator": name, **_cells(cells), **interval})
        for protocol in PROTOCOLS:
            combined, single = f"combination, {protocol}", f"single, {protocol}"
            for first, second in ((combined, single), (single, "source_error")):
                change = {
                    cell: scores[first][cell] - scores[second][cell] for cell in scores[first]
                }
                paired.append(
                    {"results": results.name, "estimator": first, "less": second, **_cells(change)}
                )
                changes[protocol] += [change["absolute_error"]] if first == combined else []
    overall = [
        {
            "results": "mean",
            "estimator": f"combination, {protocol}",
            "less": f"single, {protocol}",
            **_cells({"absolute_error": np.mean(found, 0)}),
        }
        for protocol, found in changes.items()
    ]
    wins = all(np.percentile(np.mean(found, 0)[1:], 97.5) < 0 for found in changes.values())
    chosen = "combination" if wins else "single"
    fitted = {"default": asdict(fits[chosen](rows)), "prior_free": asdict(prior_free(rows))}
    write_json(folder / "estimator.json", fitted)

    label = " ".join(f"{results.name}: {results.label}" for results in studies if results.label)
    caption = (
        "Each fit lacked the target, or the dataset, that it is scored on. Coverage and width are "
        f"of the {COVERAGE:.0%} interval; heavy shifts add over {HEAVY} to the error."
    )
    Table("The default estimator", caption, table).write(folder / "held_out", "estimator", label)
    caption = (
        "The combination is kept only if its mean absolute error is clearly lower under both "
        f"protocols. The default is the {chosen}."
    )
    Table("Paired differences", caption, paired + overall).write(
        folder / "paired", "estimator", label
    )
