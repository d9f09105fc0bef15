"""The default estimate: how it is chosen, and its interval."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from project import ROOT
from shiftgauge import estimate
from shiftgauge.analysis import estimator
from shiftgauge.analysis.results import Results
from shiftgauge.files import read_json
from shiftgauge.measures.estimator import FITTED
from shiftgauge.measures.formula import Formula

PUBLISHED = ROOT / "results/published"


def rows(count=3000):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0.1, 0.6, (count, 6)), columns=estimator.INGREDIENTS)
    truth = 0.7 * table["atc"] + 0.3 * (1 - table["nuclear_norm"])
    return table.assign(target_error=truth, dataset=np.arange(count) % 3, size=10**9)


def test_a_planted_combination_is_recovered():
    assert estimator.combination(rows()).weights == {"atc": 0.7, "nuclear_norm": 0.3}
    assert estimator.best_single(rows()).weights == {"atc": 1}


def test_a_held_out_estimate_never_sees_its_own_groups_errors():
    table = rows()
    spoilt = table.assign(target_error=table["target_error"].where(table["dataset"] > 0, 0.9))
    plain, other = (
        estimator.held_out(t, estimator.combination, "dataset") for t in (table, spoilt)
    )
    same = (plain[["estimate", "width"]] == other[["estimate", "width"]]).all(axis=1)
    assert same.groupby(table["dataset"]).all().tolist() == [True, False, False]


def test_the_interval_covers_nine_in_ten_exchangeable_rows():
    covered = estimator.held_out(rows(), estimator.best_single, "dataset")["covered"]
    assert 0.88 < covered.mean() < 0.97


@pytest.mark.parametrize(("errors", "size"), [(0, 3), (2, 3), (17, 100)])
def test_with_no_fitted_range_the_interval_is_wilsons(errors, size):
    expected = stats.binomtest(errors, size).proportion_ci(0.9, "wilson")
    assert Formula({}).interval(errors / size, 0.1, size) == pytest.approx(
        tuple(expected), abs=1e-4
    )


def test_the_interval_widens_with_the_shift_and_holds_a_calibrated_models_error():
    rng, widths = np.random.default_rng(0), []

    def calibrated(sharpness):
        z = rng.normal(size=(4000, 5)) * sharpness
        return z, (z + rng.gumbel(size=z.shape)).argmax(1)

    source = calibrated(12)
    for sharpness in (12, 5, 2.5):
        z, labels = calibrated(sharpness)
        found = estimate(None, source, z)
        assert found.low < np.mean(z.argmax(1) != labels) < found.high
        widths.append(found.high - found.low)
    assert widths == sorted(widths)


@pytest.mark.parametrize(("classes", "count", "shown"), [(200, 400, 200), (5, 4000, 2)])
def test_few_images_per_class_or_another_balance_is_not_taken_for_error(classes, count, shown):
    rng = np.random.default_rng(0)

    def accurate(present):
        z = (
            rng.normal(size=(count, classes))
            + 9 * np.eye(classes)[rng.integers(present, size=count)]
        )
        return z, (z + rng.gumbel(size=z.shape)).argmax(1)

    source, (z, labels) = accurate(classes), accurate(shown)
    found = estimate(None, source, z)
    assert found.low <= np.mean(z.argmax(1) != labels) <= found.high


def test_the_shipped_formula_is_the_one_that_the_published_results_give(tmp_path):
    studies = [Results(path.parent) for path in sorted(PUBLISHED.glob("*/study.json"))]
    estimator.build_estimator(studies, tmp_path)
    assert read_json(tmp_path / "estimator.json") == {name: asdict(f) for name, f in FITTED.items()}
