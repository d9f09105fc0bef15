"""Section 4 of the paper: the bounds' looseness, what they predict, and their estimators' noise."""

from typing import Any

import pandas as pd

from shiftgauge.analysis import intervals, published
from shiftgauge.analysis.results import ROW, UNIT, Results
from shiftgauge.analysis.scoring import Scorer
from shiftgauge.analysis.table import Table

NAMES = {"bound_h": "H", "bound_hdh": "HΔH-SS", "bound_hdh_ms": "HΔH-MS"}
TERMS = ("looseness", "divergence", "lambda", "source_error")


def terms(results: Results) -> dict[str, pd.DataFrame]:
    """Each bound that the study has, taken apart. The divergence is as it enters the bound."""
    rows, found = results.rows, {}
    for bound in NAMES:
        if {bound, least := "lambda_ms" if bound.endswith("_ms") else "lambda"} <= set(rows):
            found[bound] = rows[[*ROW, UNIT, "source_error", "target_error"]].assign(
                bound=rows[bound],
                without=rows[bound] - rows[least],
                looseness=rows[bound] - rows["target_error"],
                divergence=rows[bound] - rows[least] - rows["source_error"],
                **{"lambda": rows[least]},
            )
    return found


def bounds(results: Results) -> Table:
    rows = []
    for bound, parts in terms(results).items():
        own = Scorer(parts)
        for dataset in [None, *results.datasets] if len(results.datasets) > 1 else [None]:
            chosen = parts[parts["dataset"] == dataset] if dataset else parts
            row: dict[str, Any] = {"bound": NAMES[bound], "dataset": dataset or "all"}
            row |= {term: chosen[term].median() for term in TERMS}
            row["violated"] = (chosen["looseness"].dropna() < 0).mean()
            cells = {"rho_with_lambda": "bound", "rho_without_lambda": "without"}
            for (cell, column), theirs in zip(cells.items(), published.BOUNDS[bound], strict=True):
                row |= own.rho(column, dataset).columns(cell)
                row[f"{cell}_published"] = (
                    theirs if results.has_papers_data and not dataset else None
                )
            rows.append(row | {"missing": int(chosen["looseness"].isna().sum())})
    caption = (
        "Medians of each term, the share of rows whose bound is under the target error, and ρ of "
        f"the bound with and without λ. HΔH enters halved. {intervals.CAPTION}"
    )
    return Table("Bounds", caption, rows)


def noise(results: Results) -> Table:
    long = results.read("noise").dropna(subset="value")
    long = long[~long["measure"].str.endswith("_with_source_error")]
    each = long.groupby(["dataset", "measure", "model_id"])["value"].agg(["mean", "std"])
    rows = []
    for (dataset, name), found in each.groupby(["dataset", "measure"]):
        mean, deviation = found["mean"].mean(), (found["std"] ** 2).mean() ** 0.5
        study = results.rows[results.rows["dataset"] == dataset]
        rows.append(
            {
                "dataset": dataset,
                "measure": name,
                "models": len(found),
                "mean": mean,
                "deviation_over_repeats": deviation,
                "signal_to_noise": mean / deviation if deviation else None,
                "deviation_over_rows": study.groupby("condition")[name].std().mean(),
            }
        )
    caption = "Repeats on 80% subsamples, beside the spread over the rows of a condition."
    return Table("Noise of the divergence estimators", caption, rows)
