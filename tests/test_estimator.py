"""The error estimate from outputs: its parts against closed forms, and cases with a known truth."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import optimize, stats
from scipy.special import log_softmax, softmax
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import precision_recall_fscore_support

from cases import digit_part, saved_network
from project import ROOT
from scores import draw, error_of
from shiftgauge import UserError, estimate, measure
from shiftgauge.analysis import estimator_fit, estimator_tables
from shiftgauge.measures.estimator import labels as labelling
from shiftgauge.measures.estimator import probabilities
from shiftgauge.measures.estimator.constants import FITTED
from shiftgauge.measures.estimator.formula import Found
from shiftgauge.measures.estimator.ranking import ranked

PUBLISHED = ROOT / "results/published/estimator"
EVEN = np.full(4, 0.25)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_calibration_matches_a_naive_fit_and_recovers_a_planted_one(rng):
    p, y = draw(rng, 20_000, [0.6, 0.3, 0.1], 1.5)
    z = (np.log(p) - [0.5, 0, -0.5]) * 3
    z -= z.mean(1, keepdims=True)
    found = probabilities.Calibration.fit(z, y)
    wanted = np.eye(3)[y] * (1 - 1 / len(y)) + 1 / len(y) / 3
    naive = optimize.minimize(
        lambda x: (x[1:] @ x[1:] / 2 - np.sum(wanted * log_softmax(x[0] * z + x[1:], 1))) / len(y),
        [1, 0, 0, 0],
        tol=1e-10,
    ).x
    assert found(z) == pytest.approx(softmax(naive[0] * z + naive[1:], 1), abs=1e-3)
    assert found(z) == pytest.approx(p, abs=0.03)


def test_the_class_balance_is_recovered_and_can_be_imposed(rng):
    wanted = np.array([0.7, 0.2, 0.1, 0])
    p, _ = draw(rng, 20_000, EVEN, 2, wanted)
    assert probabilities.likeliest_weights(p, EVEN) * EVEN == pytest.approx(wanted, abs=0.015)
    forced = probabilities.reweighted(p, probabilities.weights_for(p, EVEN))
    assert forced.mean(0) == pytest.approx(EVEN, abs=1e-4)


@pytest.mark.parametrize("rows", [399, 999, 1000, 5000])
@pytest.mark.parametrize("classes", [4, 10])
def test_an_unshifted_target_of_one_class_is_not_error_at_any_size(rng, rows, classes):
    even = np.full(classes, 1 / classes)
    source, (p, y) = draw(rng, 3000, even, 3.3), draw(rng, rows, even, 3.3, np.eye(classes)[0])
    found = estimate(None, source, p)
    assert found.estimated_error == pytest.approx(error_of(p, y), abs=0.025)
    assert found.low <= error_of(p, y) <= found.high


def test_a_fall_in_positives_is_not_error(rng):
    source, (p, y) = draw(rng, 3000, [0.8, 0.2], 2), draw(rng, 3000, [0.8, 0.2], 2, [0.98, 0.02])
    found = estimate(None, source, p)
    assert found.estimated_error == pytest.approx(error_of(p, y), abs=0.01)
    assert found.estimated_error < found.source_error - 0.02


@pytest.mark.parametrize("seed", range(12))
def test_no_balance_on_either_side_is_taken_for_error(seed):
    """Some classes are absent from the source, and others from the target."""
    rng = np.random.default_rng(seed)
    classes = int(rng.integers(3, 15))
    trained, before, after = rng.dirichlet(np.full(classes, 2.0), 3)
    before[0] = after[1] = 0
    source = draw(rng, 2000, trained, 3, before / before.sum())
    p, y = draw(rng, 2000, trained, 3, after / after.sum())
    found = estimate(None, source, p)
    assert found.estimated_error == pytest.approx(error_of(p, y), abs=0.035)


@pytest.mark.parametrize(
    ("classes", "rows", "present"), [(200, 400, 200), (100, 1000, 10), (5, 500, 1)]
)
def test_few_rows_per_class_or_few_of_the_models_classes(rng, classes, rows, present):
    even, shown = np.full(classes, 1 / classes), (np.arange(classes) < present) / present
    source, (p, y) = (draw(rng, rows, even, 3.5, shown) for _ in range(2))
    found = estimate(None, source, p)
    assert found.estimated_error == pytest.approx(error_of(p, y), abs=0.05)
    assert found.low <= error_of(p, y) <= found.high


def test_noise_is_taken_for_error(rng):
    """How much depends on the trained weights: noise that all gets one class hides most of it."""
    network, part = saved_network().network, digit_part()[1000:]
    with torch.no_grad():
        z = network(torch.tensor(part.images.read() / 255).float())
        noise = network(torch.tensor(rng.random((500, 1, 28, 28))).float())
    found = estimate(None, (z, part.labels), noise)
    assert found.estimated_error > 2 * found.source_error and found.low <= 0.9 <= found.high


@pytest.mark.parametrize(
    "odd",
    [
        lambda z, rng: rng.normal(0, 30, z.shape),
        lambda z, rng: 4 * z,
        lambda z, rng: z + 40 * np.eye(4)[2],
        lambda z, rng: np.tile(30 * np.eye(4)[1], (500, 1)),
        lambda z, rng: np.r_[z[:2400], rng.normal(0, 30, (600, 4))],
    ],
)
def test_outputs_unlike_the_sources_never_lower_the_estimate(rng, odd):
    (p, y), (q, _) = (draw(rng, 3000, EVEN) for _ in range(2))
    source, target = (np.log(p), y), odd(np.log(q), rng)
    alone = estimate(None, source, target)
    twins = estimate(None, dict.fromkeys("abc", source), dict.fromkeys("abc", target))
    assert all(each.estimated_error >= each.source_error - 1e-12 for each in (alone, *twins))


def test_a_model_that_hardly_tells_classes_apart_sees_no_new_balance_in_noise():
    misses = []
    for seed in range(20):
        rng, balance = np.random.default_rng(seed), np.array([0.75, 0.25])
        source, (t, u) = (draw(rng, 1000, balance, margin=0.1) for _ in "st")
        misses.append(abs(estimate(None, source, t).estimated_error - error_of(t, u)))
    assert np.median(misses) < 0.025


def test_a_slight_drift_of_alike_confidences_is_a_slight_change(rng):
    y = rng.integers(2, size=4000)
    predicted = np.where(rng.random(4000) < 0.2, 1 - y, y)  # as sure when wrong as when right
    z = (2 * predicted - 1) * rng.normal(1, 0.01, 4000)
    assert estimate(None, (z[:2000], y[:2000]), 0.9 * z[2000:]).estimated_error < 0.3


def test_a_faultless_source(rng):
    y = np.arange(1000) % 4
    z, same, blurred = (2.5 * np.eye(4)[y] + rng.normal(0, sd, (1000, 4)) for sd in (0.3, 0.3, 1.5))
    found = estimate(None, (z, y), same)
    assert found.low == 0 and found.estimated_error < 0.005 and found.high < 0.05
    found = estimate(None, (z, y), blurred)
    assert found.low <= error_of(blurred, y) <= found.high and found.estimated_error > 0.1


def test_a_forests_exact_zeros_however_they_are_saved():
    x, y = make_classification(4500, 12, n_informative=8, n_classes=4, class_sep=2, random_state=0)
    forest = RandomForestClassifier(40, random_state=0).fit(x[:1500], y[:1500])
    p, q = forest.predict_proba(x[1500:3000]), forest.predict_proba(x[3000:])
    found = estimate(None, (p, y[1500:3000]), q).estimated_error
    assert (p == 0).mean() > 0.1 and found == pytest.approx(error_of(q, y[3000:]), abs=0.015)
    for saved in (np.log, lambda a: np.log(a.clip(1e-7)), lambda a: 100 * a):
        with np.errstate(divide="ignore"):
            other = estimate(None, (saved(p), y[1500:3000]), saved(q))
        assert other.estimated_error == pytest.approx(found, abs=1e-6)


@pytest.mark.parametrize("places", [0, 1, 2])
def test_rounded_probabilities(places):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        classes = 2 if places == 0 else int(rng.integers(3, 11))
        (p, y), (q, truth) = (draw(rng, 1000, np.full(classes, 1 / classes)) for _ in range(2))
        found = estimate(None, (p.round(places), y), q.round(places))
        assert found.estimated_error == pytest.approx(error_of(q.round(places), truth), abs=0.045)


@pytest.mark.parametrize("seed", range(8))
def test_the_order_of_rows_and_classes_and_the_scale_of_logits_do_not_matter(seed):
    rng = np.random.default_rng(seed)
    (p, y), (q, _) = draw(rng, 300, EVEN), draw(rng, int(rng.integers(1, 300)), EVEN, 1.5)
    expected, order = estimate(None, (p, y), q), rng.permutation(4)
    z, t = (5 * np.log(a[:, order]) + rng.normal(size=(len(a), 1)) for a in (p, q))
    found = estimate(None, (z[::-1], np.argsort(order)[y][::-1]), rng.permutation(t))
    assert 0 <= found.low <= found.estimated_error <= found.high <= 1
    for name in ("estimated_error", "low", "high"):
        assert getattr(found, name) == pytest.approx(getattr(expected, name), abs=2e-3)


@pytest.mark.parametrize("scores", [np.zeros((30, 3)), np.eye(3)[[0] * 30], np.eye(3)[:1]])
def test_outputs_that_say_nothing_still_give_numbers(scores):
    y = np.arange(len(scores)) % 3
    found = estimate(None, (scores + 2, y), scores + 2)
    assert found.estimated_error == pytest.approx(error_of(scores, y), abs=0.7 / len(y) ** 0.5)
    assert np.isfinite(found.by_class()["share"]).all()


def test_the_family_is_the_estimate(rng):
    source, (p, _) = draw(rng, 500, EVEN), draw(rng, 400, EVEN, 1.5)
    expected = estimate(None, source, p).estimated_error
    assert measure(None, source, p, "estimate") == {
        "estimated_error": pytest.approx(expected, abs=1e-6)
    }


def test_the_interval_covers_with_no_shift():
    covered = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        source, (p, y) = (draw(rng, int(rng.choice([30, 300])), EVEN) for _ in range(2))
        found = estimate(None, source, p)
        covered.append(found.low <= error_of(p, y) <= found.high)
    assert np.mean(covered) >= 0.88


def test_precision_recall_and_f1_by_class(rng):
    trained = [0.5, 0.3, 0.15, 0.05]
    source, (p, y) = (
        draw(rng, 20_000, trained, 2),
        draw(rng, 20_000, trained, 2, [0.1, 0.2, 0.3, 0.4]),
    )
    found = estimate(None, source, p, classes=["north", "east", "south", "west"])
    *truth, support = precision_recall_fscore_support(y, p.argmax(1), average=None)
    table = found.by_class()
    assert table.loc["east", "share"] == pytest.approx(support[1] / len(y), abs=0.01)
    assert table[["precision", "recall", "f1"]].T.to_numpy() == pytest.approx(
        np.array(truth), abs=0.025
    )
    assert found.macro_f1 == pytest.approx(truth[2].mean(), abs=0.01)
    for each in (found, found.with_labels(rows := found.rows_to_label(), y[rows])):
        table = each.by_class()
        assert 1 - table["share"] @ table["recall"] == pytest.approx(each.estimated_error)


def confidently_wrong(rng, rows=1500):
    """A shift that the weak model's own outputs do not show, and that a strong model does."""
    y, looks_like = rng.integers(4, size=(2, rows))
    source_labels = rng.integers(4, size=rows)

    def logits(labels, margin):
        return margin * (rng.normal(size=(rows, 4)) + margin * np.eye(4)[labels])

    weak = logits(np.where(rng.random(rows) < 0.4, looks_like, y), 2.5)
    source = {
        "weak": (logits(source_labels, 2.5), source_labels),
        "strong": (logits(source_labels, 3.5), source_labels),
    }
    return source, {"weak": weak, "strong": logits(y, 3.5)}, y


def test_a_stronger_model_shows_confident_errors_and_takes_no_harm(rng):
    source, target, y = confidently_wrong(rng)
    assert estimate(None, source["weak"], target["weak"]).estimated_error < 0.15
    found = estimate(None, source, target)
    assert [each.model for each in found] == ["strong", "weak"] and "other model" in found[0].method
    for each in found:
        assert each.estimated_error == pytest.approx(error_of(target[each.model], y), abs=0.035)
    rows = found[1].details.read
    wrong = target["weak"].argmax(1) != y
    assert stats.pearsonr(found[1].details.chances, wrong[rows]).statistic > 0.8


def test_a_model_that_breaks_on_the_target_does_not_drag_a_robust_one_down(rng):
    y = np.arange(2000) % 10

    def logits(margin):
        return rng.normal(size=(2000, 10)) + margin * np.eye(10)[y]

    source = {name: (logits(3.2), y) for name in ("robust", "fragile")}
    target = {"robust": logits(3.2), "fragile": logits(1.5)}
    for found in estimate(None, source, target):
        assert found.estimated_error == pytest.approx(error_of(target[found.model], y), abs=0.1)
    assert estimate(None, source, target)[0].estimated_error == pytest.approx(
        error_of(target["robust"], y), abs=0.02
    )


def test_only_close_estimates_yield_to_a_clear_order_of_source_errors():
    def after(source_errors, estimates):
        e = np.array(estimates)
        return ranked(Found(e, e, e, 0 * e), np.array(source_errors)).estimate

    best, second, far = after([0.05, 0.1, 0.01], [0.22, 0.2, 0.6])
    assert (best, second, far) == pytest.approx((0.21, 0.21, 0.6), abs=1e-5) and best < second
    assert after([0.05, 0.051], [0.3, 0.15]) == pytest.approx([0.3, 0.15], abs=1e-5)


def test_models_must_share_their_rows(rng):
    source, target, _ = confidently_wrong(rng)
    with pytest.raises(UserError, match="only by chance"):
        estimate(None, source, target | {"strong": rng.permutation(target["strong"])})
    with pytest.raises(UserError, match="must share"):
        estimate(None, source, target | {"strong": target["strong"][1:]})
    with pytest.raises(UserError, match="must share"):
        estimate(None, source | {"weak": tuple(a[::-1] for a in source["weak"])}, target)


@pytest.mark.parametrize(("rows", "labelled"), [(60, 50), (1000, 50), (30, 1), (20, 20)])
def test_the_interval_from_labels_covers_every_error_rate(rows, labelled):
    counts = np.arange(labelled + 1)
    low, high = np.transpose([labelling.exact_interval(k, labelled, rows) for k in counts.tolist()])
    for errors in range(rows + 1):
        inside = (low <= errors / rows) & (errors / rows <= high)
        assert stats.hypergeom.pmf(counts, rows, errors, labelled) @ inside >= 0.9 - 1e-9


def test_every_row_is_as_likely_to_be_chosen_and_the_chosen_spread_evenly(rng):
    chances = rng.random(40)
    orders = np.array([labelling.spread_evenly(chances, seed) for seed in range(2000)])
    assert (np.sort(orders, 1) == np.arange(40)).all()
    assert stats.chisquare(np.bincount(orders[:, 0])).pvalue > 0.001
    ranks = stats.rankdata(chances)[orders[:, :10]]
    assert ranks.mean(1).std() < 0.5 * np.sqrt((40**2 - 1) / 12 / 10 * 30 / 39)  # a random sample's


def test_labels_mend_an_estimate_that_is_far_off(rng):
    source, target, y = confidently_wrong(rng)
    found, truth = estimate(None, source["weak"], target["weak"]), error_of(target["weak"], y)
    for choose in (
        lambda seed: found.rows_to_label(50, seed),
        lambda _: rng.permutation(1500)[:50],
    ):
        after = [found.with_labels(rows := choose(seed), y[rows]) for seed in range(100)]
        assert np.mean([each.low <= truth <= each.high for each in after]) >= 0.88
    everything = found.with_labels(np.arange(1500), y)
    assert everything.low == everything.estimated_error == everything.high == pytest.approx(truth)
    rows = found.rows_to_label(100)
    assert np.array_equal(rows[:50], found.rows_to_label(50))
    stepwise = found.with_labels(rows[:50], y[rows[:50]]).with_labels(rows[40:], y[rows[40:]])
    assert stepwise == found.with_labels(rows, y[rows]) and "100 target labels" in str(stepwise)


def test_bad_labels_are_named(rng):
    source, (p, y) = (draw(rng, 1000, EVEN) for _ in range(2))
    found, unsure = estimate(None, source, p), np.argsort(p.max(1))[:50]
    for rows, labels, message in (
        (unsure, y[unsure], "no fair sample"),
        ([1000], [0], "Row 1000 is not in the target"),
        ([1, 2], [0], "2 rows but 1 labels"),
        ([1, 1], [0, 2], "two different labels"),
        ([1], [4], "classes are 0 to 3"),
        ([1], ["cat"], "Unknown class"),
        ([0.5], [1], "whole row numbers"),
    ):
        with pytest.raises(UserError, match=message):
            found.with_labels(rows, labels)


def test_large_outputs_take_little_more_memory_and_past_the_limit_none(rng):
    y = rng.integers(100, size=600_000)
    z = rng.standard_normal((len(y), 100), np.float32)  # 240 MB
    z[np.arange(len(y)), y] += 4
    tracemalloc.start()
    found = estimate(None, (z, y), z)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6 and found.source_error == pytest.approx(error_of(z, y))
    assert found.estimated_error == pytest.approx(found.source_error, abs=0.005)
    assert len(set(found.rows_to_label(60_000))) == 60_000
    with pytest.raises(UserError, match="The limit is"):
        estimate(None, (z[:50], y[:50]), np.broadcast_to(z[0], (10**8, 100)))


def test_saved_outputs_and_scikit_learn_never_import_torch():
    script = """
import sys, numpy as np, pandas as pd, shiftgauge
from sklearn.linear_model import LogisticRegression
z = np.random.default_rng(0).normal(size=(50, 3))
found = shiftgauge.estimate(None, (pd.DataFrame(z), z.argmax(1)), {"a": z})
found[0].with_labels([0], [0]), found.plot(), str(found)
shiftgauge.estimate([LogisticRegression().fit(z, z.argmax(1))] * 2, (z, z.argmax(1)), z)
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.fixture(scope="module")
def cases():
    return pd.read_parquet(PUBLISHED / estimator_tables.CASES)


def test_the_shipped_constants_are_those_of_the_published_cases(cases):
    trials = estimator_fit.Trials(cases)
    found = estimator_fit.fit(trials, np.ones(len(trials.table), bool))
    assert np.hstack(found) == pytest.approx(np.hstack(FITTED), abs=0.01)


def test_a_held_out_estimate_never_sees_its_own_groups_errors(cases):
    few = cases[cases["group"].isin(["pacs", "wine", "digits"])].reset_index(drop=True)
    spoilt = few.assign(target_error=few["target_error"].where(few["group"] != "pacs", 0.9))
    trials = map(estimator_fit.Trials, (few, spoilt))
    plain, other = (estimator_tables.scored(t, estimator_fit.held_out(t)) for t in trials)
    columns = ["estimate", "low", "high"]
    same = (plain[columns] == other[columns]).all(axis=1).groupby(plain["family"]).all()
    assert set(same[same].index) == {"pacs", "pacs_multisource"}


def test_the_published_cases_are_what_todays_code_finds(cases, shared, monkeypatch):
    monkeypatch.syspath_prepend(shared / "bank")
    from score import cases as bank

    from shiftgauge.measures.estimator.evidence import Evidence, Source

    stored = cases[list(Evidence._fields)].to_numpy(float)
    for number, case in enumerate(bank()):
        if number % 23 == 0:
            found = Source(case.source, case.source_labels).read(case.target).evidence
            assert np.array(found) == pytest.approx(stored[number], abs=2e-3, rel=1e-3)
