"""Intervals against populations whose values are known, and their parts against plain loops."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import simulated
from generated import change_study, write_results
from shiftgauge.analysis import intervals, regression, spearman
from shiftgauge.analysis.groups import PER_MODEL
from shiftgauge.analysis.regret import regret
from shiftgauge.analysis.results import UNIT, Results
from shiftgauge.analysis.scoring import Scorer


@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize(("conditions", "models"), [(7, 13), (7, 30), (21, 12)])
def test_intervals_cover_rho_and_paired_differences(conditions, models, targets):
    assert simulated.true_rho("good") == pytest.approx(0.89, abs=0.001)
    covered = simulated.rho_coverage(600, conditions, models, targets).fillna(0).mean()
    assert covered.between(0.92, 0.98).all(), covered


def test_the_simulations_truth_is_that_of_a_large_sample():
    rows = simulated.draw(np.random.default_rng(0), 1, 100_000, targets=2)
    found = stats.spearmanr(rows["fair"], rows["target_error"]).statistic
    assert found == pytest.approx(simulated.true_rho("fair", 2), abs=0.003)


def test_for_independent_rows_unbiased_rho_is_hoeffdings():
    x, y = np.random.default_rng(0).normal(size=(2, 13))
    r, tau = stats.spearmanr(x, y).statistic, stats.kendalltau(x, y).statistic
    assert spearman.unbiased(x, y, np.arange(13)).none == pytest.approx((14 * r - 3 * tau) / 11)


def test_unbiased_rho_with_ties_and_blocks_against_a_loop_over_triples():
    x, y = np.random.default_rng(0).integers(5, size=(2, 12))
    blocks = np.array([0, 0, 0, 1, 1, 2, 3, 3, 4, 4, 5, 5])

    def rho(*left_out):
        triples = itertools.permutations(np.flatnonzero(~np.isin(blocks, left_out)), 3)
        i, j, k = np.array([t for t in triples if len(set(blocks[list(t)])) == 3]).T
        xy, xx, yy = (
            np.sign(a[i] - a[j]) @ np.sign(b[i] - b[k]) for a, b in ((x, y), (x, x), (y, y))
        )
        return xy / np.sqrt(xx * yy)

    found, pairs = spearman.unbiased(x, y, blocks), list(itertools.combinations(range(6), 2))
    assert spearman.plain(x, y) == pytest.approx(stats.spearmanr(x, y).statistic)
    assert found.none == pytest.approx(rho())
    assert found.one == pytest.approx([rho(block) for block in range(6)])
    assert [found.two[pair] for pair in pairs] == pytest.approx([rho(*pair) for pair in pairs])


@pytest.mark.parametrize(
    ("conditions", "trials", "splits"), [(1, 3, 1), (20, 3, 1), (1, 7, 1), (5, 3, 10)]
)
def test_too_few_models_give_no_interval_and_the_reason(conditions, trials, splits):
    rows = simulated.draw(np.random.default_rng(0), conditions, trials, splits=splits)
    cells = Scorer(rows).rho("good").columns("rho")
    assert cells["rho"] > 0 and np.isnan([cells["rho_low"], cells["rho_high"]]).all()
    assert cells["rho_note"] == intervals.TOO_FEW


@pytest.mark.parametrize("joint", [True, False])
def test_a_regression_has_an_interval_from_ten_models_a_condition(joint):
    for trials, why in ((9, regression.TOO_FEW), (10, "")):
        scorer = Scorer(simulated.draw(np.random.default_rng(0), 3, trials))
        scores = regression.in_sample(scorer, ["good", "fair"], joint)
        assert [score.why_no_interval() for score in scores] == [why, why]


def test_a_perfect_ranking_gives_no_interval_of_zero_width():
    cells = Scorer(simulated.draw(np.random.default_rng(0), 1, 12)).rho("target_error").columns("r")
    assert cells["r"] == pytest.approx(1) and cells["r_note"] == intervals.NO_SPREAD


def test_copies_of_a_trial_as_further_splits_do_not_narrow_an_interval(tmp_path):
    folder = write_results(tmp_path, {"d": "abc"}, 12)
    before = Scorer(Results(folder).rows).rho("doc").interval()
    for name in ("models", "measures"):
        table = pd.read_parquet(path := folder / f"{name}.parquet")
        pd.concat([table, table.assign(model_id=table["model_id"] + "+")]).to_parquet(path)
    rows = Results(folder).rows
    assert rows["model_id"].nunique() == 2 * 6 * 12
    assert Scorer(rows).rho("doc").interval() == pytest.approx(before)


def test_a_corruptions_severities_are_one_unit_for_all_models(tmp_path):
    targets = [f"motion-blur{kind}-{severity}" for kind in range(10) for severity in range(1, 6)]
    results = Results(write_results(tmp_path, {"d": "ab"}, 1))
    x, noise = np.random.default_rng(0).normal(size=(2, 10)).repeat(5, axis=1)
    long = pd.concat(
        pd.DataFrame({"target": targets, "measure": name, "value": values, "model_id": model})
        for name, values in (("doc", x), ("target_error", x + noise))
        for model in "ab"
    ).assign(dataset="d", condition="corrupted")
    change_study(results.folder, experiment="shifts")
    rows = Results(results.folder).wide(long)
    once = rows[rows["target"].str.endswith("-1") & (rows["model_id"] == "a")]
    assert rows[UNIT].nunique() == 10
    assert Scorer(rows, PER_MODEL).rho("doc").interval() == pytest.approx(
        Scorer(once, PER_MODEL).rho("doc").interval()
    )


def test_regret_gains_nothing_from_the_sign_of_a_useless_measure():
    rng = np.random.default_rng(0)
    found, at_random = [], []
    for _ in range(300):
        rows = simulated.draw(rng, 2, 5, targets=2)
        rows["useless"] = rng.normal(size=10)[rows["model_id"]]
        errors = rows.groupby("target")["target_error"]
        found.append(regret(Scorer(rows).per_target, "useless").value)
        at_random.append((errors.mean() - errors.min()).mean())
    assert np.mean(found) == pytest.approx(np.mean(at_random), rel=0.07)


def test_with_one_target_only_an_estimate_of_the_error_has_a_regret():
    rows = simulated.draw(np.random.default_rng(0), 1, 20)
    scorer = Scorer(rows.assign(backwards=-rows["target_error"])).per_target
    assert np.isnan(regret(scorer, "backwards").value)
    assert regret(scorer, "backwards", True).value == pytest.approx(np.ptp(rows["target_error"]))
