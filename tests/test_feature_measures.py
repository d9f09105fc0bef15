"""Measures on features, against closed forms, naive versions and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import linalg, spatial
from sklearn.linear_model import LogisticRegression

from cases import CPU, case_of, feature_case, labelled, normal_cdf, run
from shiftgauge.measures.helpers import heads
from shiftgauge.measures.helpers.divergences import Agreement
from shiftgauge.measures.toy_domains import example

each_kind = pytest.mark.parametrize(
    ("family", "suffix"), [("divergence", ""), ("divergence_plus", "_plus")]
)


def gaussians(distance, count=2000, width=16, seed=0):
    source, target = np.random.default_rng(seed).normal(size=(2, count, width))
    return source, target + distance / np.sqrt(width)


@pytest.mark.parametrize("seed", range(3))
def test_mmd_and_frechet(seed):
    rng = np.random.default_rng(seed)
    s, t = rng.normal(size=(150, 5)) * 0.3, rng.normal(size=(70, 5)) @ rng.normal(size=(5, 5)) * 0.2
    case = feature_case(s, t)

    def kernel(a, b):
        squares = spatial.distance.cdist(a, b, "sqeuclidean")
        return sum(np.exp(-(10.0**e) * squares).mean() for e in range(-3, 4))

    gap, a, b = s.mean(0) - t.mean(0), np.cov(s.T), np.cov(t.T)
    expected = {
        "mmd_gaussian": kernel(s, s) + kernel(t, t) - 2 * kernel(s, t),
        "mmd_mean_cov": np.mean(gap**2) + np.mean((a - b) ** 2),
    }
    assert run("mmd", case) == pytest.approx(expected, rel=1e-5)
    frechet = gap @ gap + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)
    assert run("feature_spread", case)["frechet"] == pytest.approx(frechet, rel=1e-5)
    assert run("mmd", feature_case(s + 100, s + 100))["mmd_gaussian"] == pytest.approx(0, abs=1e-7)


def test_dispersion_counts_only_predicted_classes():
    target = labelled(np.eye(5)[[0, 0, 0, 3]], features=[[0, 1], [0, -1], [0, 0], [4, 0]])
    found = run("feature_spread", case_of(target, target))
    assert found["dispersion"] == pytest.approx(np.log(3 * 1 + 1 * 9))


@each_kind
@pytest.mark.parametrize(("distance", "tolerance"), [(0, 0.2), (1.5, 0.2), (12, 0.02)])
def test_divergences_of_two_gaussians(family, suffix, distance, tolerance):
    """Either divergence is twice the total variation, which a half-space attains."""
    found = run(family, feature_case(*gaussians(distance), classes=3))
    expected = 2 * (2 * normal_cdf(distance / 2) - 1)
    for name in ("h_div", "hdh_div"):
        assert found[name + suffix] == pytest.approx(expected, abs=tolerance)


def test_only_the_mlp_and_the_pair_see_a_difference_in_spread():
    source, target = gaussians(0, width=16)
    target[:, 0] *= 0.05
    case = feature_case(source, target)
    linear, mlp = run("divergence", case), run("divergence_plus", case)
    assert linear["h_div"] < 1.05 and linear["hdh_div"] > 1.2 and mlp["h_div_plus"] > 1.3


def test_the_penalty_keeps_wide_features_of_one_distribution_from_separating():
    rng = np.random.default_rng(0)
    f = np.maximum(rng.normal(size=(1200, 40)) @ rng.normal(size=(40, 2048)), 0)
    case = feature_case(f[:600], f[600:])
    found = run("divergence", case, restarts=1, steps=60)
    assert found["h_div_train"] < 1 and found["hdh_div_train"] < 1.5 and abs(found["h_div"]) < 0.4
    assert run("divergence", case, restarts=1, folds=1, penalty=1e-9)["h_div_train"] > 1.9


def test_multi_source_is_the_mean_over_environments():
    source, target = gaussians(0, 1500)
    environments = np.arange(1500) % 2
    case = feature_case(source + 10 * environments[:, None], target, environments=environments)
    case = replace(case, validation=labelled(np.eye(2)[[0] * 4], [0, 0, 0, 1]))
    found = run("divergence", case)
    for name in ("h_div_ms", "hdh_div_ms", "h_div_train_ms"):
        assert found[name] == pytest.approx(1, abs=0.15)  # one at 0, one at 2
    assert found["h_div_ms_with_source_error"] == found["h_div_ms"] + 0.25


def test_linear_heads_reach_the_optimum_that_scikit_learn_finds():
    rng = np.random.default_rng(0)
    problems = []
    for count in (300, 170):  # of unequal size, so one is padded
        x = rng.normal(size=(count, 12)) @ rng.normal(size=(12, 12)) + 5
        problems.append((x, (x[:, :3] + 3 * rng.normal(size=(count, 3))).argmax(1)))
    rows = heads.Rows.of(problems, CPU)
    found = heads.fit(rows, heads.cross_entropy, 3, steps=300, penalty=0.5, seed=0)(rows.x).softmax(
        2
    )
    for (x, y), p in zip(problems, found, strict=True):
        x = (x - x.mean(0)) / x.std(0) / np.sqrt(12)
        expected = (
            LogisticRegression(alpha=0.5, tol=1e-10, max_iter=1000).fit(x, y).predict_proba(x)
        )
        np.testing.assert_allclose(p[0].T[: len(x)], expected, atol=0.005)


@pytest.mark.parametrize(("flipped", "expected"), [(False, 2 * normal_cdf(-1)), (True, 1)])
def test_lambda_and_the_bounds(flipped, expected):
    labels = np.arange(4000) % 2
    s, t = (f + (2 * labels[:, None] - 1) * [1, 0] for f in gaussians(0, 4000, 2))
    source = labelled(np.eye(2)[labels * (np.arange(4000) >= 800)], labels, s)
    case = case_of(source, labelled(source.logits, labels ^ flipped, t))
    found = run("theory", replace(case, values={"h_div": 0.4, "hdh_div": 0.6, "hdh_div_ms": 0.8}))
    assert found["lambda"] == found["lambda_ms"] == pytest.approx(expected, abs=0.05)
    bounds = [found[name] - found["lambda"] for name in ("bound_h", "bound_hdh", "bound_hdh_ms")]
    assert bounds == pytest.approx([0.1 + 0.4, 0.1 + 0.3, 0.1 + 0.4])


def test_figure_4_is_close_divergent_and_generalises():
    found = example()
    assert found["lambda"] < 0.05 and found["h_div"] > 1.9
    assert abs(found["target_error"] - found["source_error"]) < 0.03


def test_agreement_and_its_gradient_match_softmax():
    z = 9 * torch.randn(2, 2, 3, 4, 5, generator=torch.Generator().manual_seed(0)).double()
    assert torch.allclose(Agreement.apply(z + 1000), z.softmax(3).prod(1).sum(2))
    assert torch.autograd.gradcheck(Agreement.apply, z.requires_grad_())
