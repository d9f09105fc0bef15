"""Measures on logits, against closed forms and naive float64 versions."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, special, stats

from cases import REGISTRY, case_of, labelled, run, with_pool
from shiftgauge.measures.case import Pool, Sample
from shiftgauge.measures.evaluate import settle
from shiftgauge.measures.helpers import calibration

seeds = pytest.mark.parametrize("seed", range(3))


def random_case(seed, count=200, classes=4, sharp=3.0):
    """Labels are drawn from softmax(z / 2), so the right temperature is 2."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(count, classes)) * sharp
    labels = (z / 2 + rng.gumbel(size=z.shape)).argmax(1)
    return case_of(labelled(z, labels), rng.normal(size=(count - 40, classes)) * sharp / 2)


def best_temperature(source):
    def loss(t):
        return -special.log_softmax(source.logits / t, 1)[range(len(source)), source.labels].mean()

    return optimize.minimize_scalar(loss, bounds=(0.01, 100), options={"xatol": 1e-9}).x


def test_source_error_weights_environments_equally():
    source = labelled([[1, 0]] * 5, [0, 0, 0, 0, 1], environments=np.array([0, 0, 0, 0, 1]))
    assert run("source_error", case_of(source, source)) == {"source_error": 0.5}


def test_entropy_of_uniform_and_certain_predictions():
    found = run("entropy", case_of(labelled(np.zeros((3, 7))), [[0, -1e4, -1e4]]))
    assert found == pytest.approx({"entropy_source": np.log(7), "entropy_target": 0})


def test_temperature_recovers_the_one_that_made_the_labels():
    assert calibration.temperature(random_case(0, 20_000).source) == pytest.approx(2, rel=0.03)
    assert calibration.temperature(labelled([[3, 0], [0, 1]])) == 1  # no errors
    assert calibration.temperature(labelled([[3, 0], [0, 1]], [1, 0])) == pytest.approx(100)


@pytest.mark.parametrize(
    ("gap", "expected"),
    [(0, 1), (1e-4, 0.01), (0.1, 0.1 / np.log(3)), (50, 50 / np.log(3)), (1e4, 100)],
)
def test_temperature_makes_confidence_equal_accuracy_within_its_limits(gap, expected):
    three_of_four_right = labelled([[gap, 0]] * 4, [0, 0, 0, 1])
    assert calibration.temperature(three_of_four_right) == pytest.approx(expected, rel=1e-8)


@seeds
def test_confidence_family(seed):
    case = random_case(seed)
    source, target, t = case.source, case.target, best_temperature(case.source)
    p, q = special.softmax(source.logits, 1), special.softmax(target.logits, 1)
    errors = np.sum(p.argmax(1) != source.labels)
    scaled = [special.softmax(s.logits / t, 1).max(1).mean() for s in (source, target)]
    expected = {
        "confidence": q.max(1).mean(),
        "atc": np.mean(q.max(1) < np.sort(p.max(1))[errors]),
        "atc_entropy": np.mean(
            -stats.entropy(q, axis=1) < np.sort(-stats.entropy(p, axis=1))[errors]
        ),
        "doc": errors / len(p) + scaled[0] - scaled[1],
    }
    assert run("confidence", case) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("change", [lambda z: z * 1e4, np.sign, np.zeros_like])
def test_atc_on_the_source_is_its_error_despite_saturation_and_ties(change):
    source = random_case(0).source
    source = replace(source, logits=change(source.logits))
    found = run("confidence", case_of(source, source))
    assert found["atc"] == found["atc_entropy"] == pytest.approx(source.error)


def test_saturation_does_not_hide_a_drop_in_margins():
    case = random_case(0)
    source = replace(case.source, logits=case.source.logits * 1e4)
    found = run("confidence", case_of(source, source.logits / 3))
    assert found["atc"] == pytest.approx(found["atc_entropy"]) and found["atc"] > source.error + 0.2


@seeds
def test_prediction_matrix(seed):
    case = random_case(seed)
    p = special.softmax(case.target.logits / best_temperature(case.source), 1)
    a, b = (p.T @ p / len(p)).ravel(), np.diag(np.bincount(case.source.labels) / 200).ravel()
    expected = {
        "nuclear_norm": np.sqrt(np.linalg.eigvalsh(p.T @ p)).sum() / np.sqrt(len(p) * 4),
        "softmax_corr": a @ b / np.sqrt((a @ a) * (b @ b)),
    }
    assert run("prediction_matrix", case) == pytest.approx(expected, rel=1e-6)


def test_confident_balanced_predictions_are_perfect():
    z = np.tile(np.eye(5) * 100, (4, 1))
    case = case_of(labelled(z), z)
    assert run("prediction_matrix", case) == pytest.approx({"nuclear_norm": 1, "softmax_corr": 1})
    assert run("cot", case)["cot"] == pytest.approx(0)
    assert run("cot", case_of(labelled(z), z[::5]))["cot"] == pytest.approx(0.8)  # all one class


@seeds
def test_cot_against_an_exact_assignment(seed):
    case = random_case(seed)
    case = replace(case, target=Sample(np.random.default_rng(9).normal(size=(200, 4))))
    p = special.softmax(case.target.logits / best_temperature(case.source), 1)
    cost = 1 - p[:, case.source.labels]
    assert run("cot", case)["cot"] == pytest.approx(
        cost[optimize.linear_sum_assignment(cost)].mean()
    )


def test_mano_takes_one_branch_for_all_models():
    def taylor(z):
        q = 1 + z + z * z / 2
        q = q - q.min(1, keepdims=True)
        return np.mean((q / q.sum(1, keepdims=True)) ** 4) ** 0.25

    cases = [random_case(0, sharp=sharp) for sharp in (1, 40, 50)]
    soft = [np.mean(special.softmax(c.target.logits, 1) ** 4) ** 0.25 for c in cases]
    results = [run("mano", case) for case in cases]
    assert [r["mano"] for r in results] == pytest.approx(
        [taylor(cases[0].target.logits), *soft[1:]]
    )
    settle(REGISTRY.family("mano"), results)
    assert [r["mano"] for r in results] == pytest.approx(soft)


@seeds
def test_agreement_family(seed):
    case = replace(with_pool(random_case(seed), others=3), member=0)
    sources, targets = (
        [s.predictions for s in side] for side in (case.pool.validation, case.pool.target)
    )
    pairs = list(itertools.combinations(range(4), 2))
    x, y = (stats.norm.ppf([np.mean(p[i] == p[j]) for i, j in pairs]) for p in (sources, targets))
    line = stats.linregress(x, y)
    mean = sum(
        special.softmax(t.logits / best_temperature(s), 1)
        for s, t in zip(case.pool.validation, case.pool.target, strict=True)
    )
    expected = {
        "agreement": np.mean([targets[0] != other for other in targets[1:]]),
        "ensemble_disagreement": np.mean(targets[0] != mean.argmax(1)),
        "aline": stats.norm.sf(line.slope * stats.norm.ppf(1 - case.source.error) + line.intercept),
    }
    assert run("agreement", case) == pytest.approx(expected)


def test_a_pool_of_one_gives_a_reason():
    case = random_case(0)
    found = run("agreement", replace(case, pool=Pool([case.validation], [case.target])))
    assert set(found.values()) == {"no other model has the same splits"}
