"""The tables of Vedantam et al. 2021: Table 1, its breakdowns and the control."""

from typing import Any

import numpy as np

from shiftgauge.analysis import intervals, published, regression
from shiftgauge.analysis.intervals import Score
from shiftgauge.analysis.regression import SPLITS, WITHHELD
from shiftgauge.analysis.results import CONDITION, Results
from shiftgauge.analysis.scoring import Scorer
from shiftgauge.analysis.table import Table

MOST_DATASETS_SHOWN = 4  # side by side, in a table or a figure
MODES = ("joint", "stratified")


def _in_sample(scorer: Scorer, name: str) -> dict[str, Score]:
    """The regression cells of a row of Table 1, with intervals."""
    cells = {"r2_alone": regression.in_sample(scorer, [name], joint=False).r2}
    for mode in MODES if name != "source_error" else ():
        found = regression.in_sample(scorer, ["source_error", name], mode == "joint")
        cells[f"rho_{mode}"], cells[f"r2_{mode}"] = found
    return cells


def _means(scorer: Scorer, name: str, splits: np.ndarray | None = None) -> dict[str, float]:
    """The same cells with no intervals: held out by `splits`, or else in-sample."""
    cells = dict.fromkeys(published.CELLS[1:], np.nan)
    cells["r2_alone"] = regression.mean_scores(scorer, [name], False, splits)[1]
    for mode in MODES if name != "source_error" else ():
        found = regression.mean_scores(scorer, ["source_error", name], mode == "joint", splits)
        cells[f"rho_{mode}"], cells[f"r2_{mode}"] = found
    return cells


def table1_measures(results: Results) -> list[str]:
    papers = [name for name in published.TABLE_1 if name in results.measures]
    return list(dict.fromkeys([*papers, *results.own]))


def table1(results: Results, scorer: Scorer) -> Table:
    splits = regression.splits(scorer) if regression.can_hold_out(scorer) else None
    in_sample, held_out = [], []
    for name in table1_measures(results):
        own, rho = name in results.own, scorer.signed_rho(name)
        theirs = published.TABLE_1.get(name, ()) if results.has_papers_data and not own else ()
        beside = dict(zip(published.CELLS, theirs, strict=False))
        row: dict[str, Any] = {"measure": name, "own": own, "protocol": "in-sample"}
        row["sign"] = scorer.sign(name)
        other = row | {"protocol": "held-out"} | rho.columns("rho_alone")
        scores = _in_sample(scorer, name) | {"rho_alone": rho}
        for cell in published.CELLS:
            row |= scores.get(cell, Score()).columns(cell) | {f"{cell}_published": beside.get(cell)}
        missing = {"missing": scorer.missing(name)}
        in_sample.append(row | missing | {"note": ""})
        if splits is None:
            held_out.append(other | missing | {"note": WITHHELD})
        else:
            held_out.append(other | _means(scorer, name, splits) | missing | {"note": ""})
    protocol = (
        f"The held-out protocol is {WITHHELD}."
        if splits is None
        else f"Held-out regressions give the mean of {SPLITS} splits, 70% of models fitted, with "
        "no interval; ρ alone needs no fit."
    )
    caption = (
        "Spearman's ρ and R² against target error, within a condition, then averaged: alone, and "
        "with source error in one regression (joint) or one per condition (stratified). "
        f"{intervals.CAPTION} {protocol} Missing counts the rows left out."
    )
    if results.has_papers_data:
        caption += " The paper's values average RotatedMNIST, PACS and VLCS."
    shown = len(in_sample) if splits is None else None
    return Table("Table 1", caption, in_sample + held_out, first_rows=shown)


def papers_measures(results: Results) -> list[str]:
    family = {name: about["family"] for name, about in results.about["measures"].items()}
    return [n for n in results.measures if family[n] in published.FAMILIES and n not in results.own]


def all_measures(results: Results, scorer: Scorer) -> Table:
    rows, baseline = [], scorer.signed_rho("source_error")
    for name in [*papers_measures(results), *results.own]:
        rho, between = scorer.signed_rho(name), scorer.rho_between(name, "source_error")
        row: dict[str, Any] = {"measure": name, "own": name in results.own}
        row |= {"sign": scorer.sign(name)} | rho.columns("rho_alone") | _means(scorer, name)
        row |= (rho - baseline).columns("gain", note=name != "source_error")
        row |= between.columns("rho_with_source_error", note=name != "source_error")
        for dataset in results.datasets:
            row |= scorer.signed_rho(name, dataset).columns(f"rho_on_{dataset}")
            row[f"rho_on_{dataset}_published"] = published.RHO_BY_DATASET.get(dataset, {}).get(name)
        rows.append(row | {"missing": scorer.missing(name)})
    many = len(results.datasets) > MOST_DATASETS_SHOWN
    caption = (
        "Overall, with in-sample regressions, and ρ alone on each dataset"
        f"{' (in the CSV file)' if many else ''}. Gain is ρ alone less source error's, paired. "
        f"{intervals.CAPTION}"
    )
    title = "The paper's measures and yours" if results.own else "The paper's measures"
    hidden = [f"rho_on_{dataset}" for dataset in results.datasets] if many else []
    return Table(title, caption, rows, hidden).ranked("rho_alone")


def by_condition(results: Results, scorer: Scorer) -> Table:
    rows, names = [], [name for name in published.BY_DATASET if name in results.measures]
    for key, own in results.rows.groupby(CONDITION):
        row: dict[str, Any] = dict(zip(CONDITION, key, strict=True))
        row |= {f"median_{name}": own[name].median() for name in ("source_error", "target_error")}
        for name in names:
            rho = scorer.rho_by_group(name).get(key, Score())
            row |= rho.times(scorer.sign(name)).columns(f"rho_{name}")
        rows.append(row)
    caption = f"ρ alone of the measures that the paper gives by dataset. {intervals.CAPTION}"
    return Table("By condition", caption, rows)


def control(results: Results, scorer: Scorer) -> Table:
    long, rows = results.last_step(results.read("control")), []
    if len(long):
        inside = Scorer(results.wide(long))
        for name in results.label_free:
            sign = scorer.sign(name)
            rows.append(
                {
                    "measure": name,
                    "own": name in results.own,
                    "sign": sign,
                    **inside.rho(name).times(sign).columns("rho_in_domain"),
                    "rho_out_of_domain": scorer.signed_rho(name).value,
                    "missing": inside.missing(name),
                }
            )
    caption = (
        "The same measures, with the same signs, when the target is held-out source data cut into "
        f"calibration, sample and scoring thirds. {intervals.CAPTION}"
    )
    return Table("In-domain control", caption, rows)
