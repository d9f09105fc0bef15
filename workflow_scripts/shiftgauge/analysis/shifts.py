"""The Projection Norm study: one model against many shifted test sets, and its linear example."""

import numpy as np
import pandas as pd

from shiftgauge.analysis import statistics as st
from shiftgauge.analysis.results import Results
from shiftgauge.analysis.scoring import Scorer
from shiftgauge.analysis.table import Table


def across_sets(rows: pd.DataFrame, resamples: int | None = None) -> Scorer:
    """Scores within each model, resampling the test sets."""
    return Scorer(
        rows, by=("dataset", "model_id"), unit="target", within=["dataset"], resamples=resamples
    )


def _r2(scorer: Scorer, name: str) -> np.ndarray:
    x, groups = scorer.column(name), scorer.complete([name])
    return scorer.average(
        [st.pearson(x[r], scorer.y[r], scorer.weights[:, r]) ** 2 for _, r in groups]
    )


def projnorm(results: Results, scorer: Scorer) -> Table:
    error = results.rows["target_error"]
    harder = error > error.groupby(results.rows["model_id"]).transform("median")
    hard, easy = across_sets(results.rows[harder]), across_sets(results.rows[~harder])
    rows = []
    for name in (name for name in results.label_free if name != "source_error"):
        gap = scorer.absolute_error(name) if name in results.estimates else np.array([np.nan])
        rows.append(
            {
                "measure": name,
                "sign": scorer.sign(name),
                **st.estimate("r2", _r2(scorer, name)),
                **st.estimate("rho", scorer.rho(name)),
                **st.estimate("r2_hard", _r2(hard, name)),
                **st.estimate("rho_hard", hard.rho(name, signs=scorer)),
                **st.estimate("rho_easy", easy.rho(name, signs=scorer)),
                **st.estimate("absolute_error", gap),
                "missing": scorer.missing(name),
            }
        )
    caption = (
        f"Each score against the error over {results.rows['target'].nunique()} test sets, within a "
        f"model and averaged over {len(results.models)}. Hard sets are the half with the highest "
        "error, easy sets the rest. Intervals are 95%, by bootstrap over test sets."
    )
    return Table("One model, many shifts", caption, rows).ranked("rho")


def minimum_norm(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The least θ with xθ = y, for x with independent rows."""
    return x.T @ np.linalg.solve(x @ x.T, y)


def projnorm_linear(theta: np.ndarray, test: np.ndarray) -> float:
    """‖(I − P)θ‖, with P the projector onto the row space of `test`."""
    return float(np.linalg.norm(theta - minimum_norm(test, test @ theta)))


def linear_example(results: Results | None = None, scorer: Scorer | None = None) -> Table:
    found = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        train, test = rng.normal(size=(2, 500, 1500))
        train[:, 1000:] = 0
        theta = minimum_norm(train, np.sign(train[:, 0] + train[:, -1]))
        for sigma in range(6):
            x = test * np.where(np.arange(1500) < 1000, 1, sigma)
            error = np.mean(np.sign(x @ theta) != np.sign(x[:, 0] + x[:, -1]))
            found.append((sigma, error, projnorm_linear(theta, x), np.abs(x @ theta).mean()))
    means = (
        pd.DataFrame(found, columns=["sigma", "error", "projnorm_linear", "confidence"])
        .groupby("sigma")
        .mean()
    )
    caption = (
        "A minimum-norm linear model on 500 rows of 1,000 features. In the test set, 500 more "
        "features appear with deviation σ. Confidence is the mean absolute output. 10 seeds."
    )
    return Table("The linear example", caption, means.reset_index().to_dict("records"))
