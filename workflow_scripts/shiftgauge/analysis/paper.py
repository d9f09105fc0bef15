"""The tables of Vedantam et al. 2021: Table 1, its breakdowns, combinations and the control."""

import itertools
from typing import Any

import numpy as np

from shiftgauge.analysis import published
from shiftgauge.analysis import statistics as st
from shiftgauge.analysis.results import CONDITION, Results, wide
from shiftgauge.analysis.scoring import FEWEST_TO_HOLD_OUT, SPLITS, Scorer
from shiftgauge.analysis.table import Table

INTERVALS = "Intervals are 95%, by bootstrap over the models of each condition."
WITHHELD = f"withheld: a condition has under {FEWEST_TO_HOLD_OUT} models"


def _regressions(
    scorer: Scorer, name: str, fitted: np.ndarray, held_out: bool
) -> dict[str, np.ndarray]:
    """Every cell of a row of Table 1 but ρ alone."""
    scores = {"r2_alone": scorer.regression([name], False, fitted, held_out)[1]}
    for mode in ("joint", "stratified") if name != "source_error" else ():
        found = scorer.regression(["source_error", name], mode == "joint", fitted, held_out)
        scores[f"rho_{mode}"], scores[f"r2_{mode}"] = found
    return scores


def table1(results: Results, scorer: Scorer) -> Table:
    rows, splits = [], scorer.splits()
    names = [name for name in published.TABLE_1 if name in results.measures]
    for protocol, name in itertools.product(("in-sample", "held-out"), names):
        held_out = protocol == "held-out"
        withheld = held_out and not scorer.can_hold_out
        scores = (
            {}
            if withheld
            else _regressions(scorer, name, splits if held_out else scorer.weights, held_out)
        )
        row: dict[str, Any] = {"measure": name, "protocol": protocol, "sign": scorer.sign(name)}
        for cell, theirs in zip(published.CELLS, published.TABLE_1[name], strict=True):
            found = (
                scorer.rho(name) if cell == "rho_alone" else scores.get(cell, np.array([np.nan]))
            )
            if held_out and cell != "rho_alone":
                row |= st.interval(cell, st.average(list(found), 1)[0], found)
            else:
                row |= st.estimate(cell, found)
            row[f"{cell}_published"] = None if held_out else theirs
        rows.append(row | {"missing": scorer.missing(name), "note": WITHHELD if withheld else ""})
    caption = (
        "Spearman's ρ and R² against target error, within a condition, then averaged: alone, and "
        "with source error in one regression (joint) or one per condition (stratified). "
        f"{INTERVALS} Held-out cells give the mean and 95% range of {SPLITS} splits, 70% of "
        "models fitted; ρ alone needs no fit. The paper's values average RotatedMNIST, PACS and "
        "VLCS. Missing counts the rows left out."
    )
    return Table("Table 1", caption, rows)


def papers_measures(results: Results) -> list[str]:
    family = {name: about["family"] for name, about in results.about["measures"].items()}
    return [name for name in results.measures if family[name] in published.FAMILIES]


def all_measures(results: Results, scorer: Scorer) -> Table:
    rows, everything = [], scorer.weights[:1]
    for name in papers_measures(results):
        row = {"measure": name, "sign": scorer.sign(name)} | st.estimate(
            "rho_alone", scorer.rho(name)
        )
        scores = _regressions(scorer, name, everything, False)
        row |= {cell: scores.get(cell, [np.nan])[0] for cell in published.CELLS[1:]}
        row |= st.estimate("gain", scorer.rho(name) - scorer.rho("source_error"))
        row |= st.estimate("rho_with_source_error", scorer.rho_between(name, "source_error"))
        for dataset in results.datasets:
            row |= st.estimate(f"rho_on_{dataset}", scorer.rho(name, dataset=dataset))
            row[f"rho_on_{dataset}_published"] = published.RHO_BY_DATASET.get(dataset, {}).get(name)
        rows.append(row | {"missing": scorer.missing(name)})
    caption = (
        "Overall, with in-sample regressions, and ρ alone on each dataset. Gain is ρ alone less "
        f"source error's, paired. {INTERVALS}"
    )
    return Table("The paper's measures", caption, rows).ranked("rho_alone")


def by_condition(results: Results, scorer: Scorer) -> Table:
    rows, names = [], [name for name in published.BY_DATASET if name in results.measures]
    for key, own in results.rows.groupby(CONDITION):
        row: dict[str, Any] = dict(zip(CONDITION, key, strict=True))
        row |= {f"median_{name}": own[name].median() for name in ("source_error", "target_error")}
        for name in names:
            found = scorer.by_group(name, scorer.by).get(key, np.array([np.nan]))
            row |= st.estimate(f"rho_{name}", scorer.sign(name) * found)
        rows.append(row)
    caption = f"ρ alone of the measures that the paper gives by dataset. {INTERVALS}"
    return Table("By condition", caption, rows)


def combinations(results: Results, scorer: Scorer, shown: int = 5) -> Table:
    """Every pair and triple is screened by its R², from correlations within conditions."""
    names = [n for n in papers_measures(results) if scorer.missing(n) <= len(scorer.y) / 10]
    fitted = scorer.splits(1) if scorer.can_hold_out else scorer.weights[:1]
    z = np.zeros((len(names) + 1, len(scorer.y)))
    for index, name in enumerate([*names, "target_error"]):
        for _, rows in scorer.complete([name]):
            z[index, rows] = np.nan_to_num(st.z_scores(scorer.column(name)[rows], fitted[0, rows]))
    moments, found = (z * fitted) @ z.T, []
    for size in range(1, min(3, len(names)) + 1):
        sets = np.array(list(itertools.combinations(range(len(names)), size)))
        inner, outer = moments[sets[:, :, None], sets[:, None]] + np.eye(size), moments[sets, -1]
        explained = (np.linalg.solve(inner, outer[..., None])[..., 0] * outer).sum(1)
        for best in sets[np.argsort(-explained, kind="stable")[:shown]]:
            columns = [names[i] for i in best]
            row: dict[str, Any] = {"measures": " + ".join(columns), "size": size}
            for mode in ("joint", "stratified"):
                rho, r2 = scorer.regression(columns, mode == "joint", fitted, scorer.can_hold_out)
                row |= {f"rho_{mode}": rho[0], f"r2_{mode}": r2[0]}
            found.append(row)
    how = "Chosen and fitted on 70% of each condition's models, and scored on the rest."
    if not scorer.can_hold_out:
        how = (
            f"Chosen, fitted and scored on the same models, so optimistic (held-out is {WITHHELD})."
        )
    caption = f"The best singles, pairs and triples of {len(names)} measures of the paper. {how}"
    return Table("Combinations", caption, found)


def control(results: Results, scorer: Scorer) -> Table:
    long, rows = results.last_step(results.read("control")), []
    if len(long):
        inside = Scorer(wide(long, results.measures))
        for name in results.label_free:
            rho = inside.rho(name, signs=scorer)
            row = {"measure": name, "sign": scorer.sign(name)} | st.estimate("rho_in_domain", rho)
            rows.append(
                row | {"rho_out_of_domain": scorer.rho(name)[0], "missing": inside.missing(name)}
            )
    caption = (
        "The same measures, with the same signs, when the target is held-out source data cut into "
        f"calibration, sample and scoring thirds. {INTERVALS}"
    )
    return Table("In-domain control", caption, rows)
