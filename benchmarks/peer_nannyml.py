"""NannyML's CBPE, for `bank.py` and `estimates.py`. Run it with a Python that has NannyML.

`bank BANK OUT.csv` scores it on every case; `time FILE.npz` prints its seconds on saved outputs.
"""

import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"  # it reports usage otherwise

import nannyml
import numpy as np
import pandas as pd
from scipy.special import softmax


def frame(p: np.ndarray, **more: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(p).add_prefix("p").assign(predicted=p.argmax(1), **more)


def fitted(source: pd.DataFrame, classes: int, metrics: list[str]) -> Any:
    binary = classes == 2
    return nannyml.CBPE(
        metrics=metrics,
        y_pred="predicted",
        y_pred_proba="p1" if binary else {k: f"p{k}" for k in range(classes)},
        y_true="label",
        problem_type="classification_binary" if binary else "classification_multiclass",
        chunk_number=1,
    ).fit(source)


def on_case(cbpe: Any, target: np.ndarray) -> dict[str, float]:
    result = cbpe.estimate(frame(softmax(target, 1)))
    row = result.filter(period="analysis").to_df().iloc[0]
    if target.shape[1] == 2:  # its binary F1 is of one class, so take both from the counts
        right = [row[f"true_{side}", "value"] for side in ("positive", "negative")]
        f1 = np.mean([2 * n / (2 * n + len(target) - sum(right)) for n in right])
    else:
        f1 = row["f1", "value"]
    accuracy = row["accuracy"]
    return {
        "cbpe": 1 - accuracy["value"],
        "cbpe_low": 1 - accuracy["upper_confidence_boundary"],
        "cbpe_high": 1 - accuracy["lower_confidence_boundary"],
        "cbpe_f1": f1,
    }


def bank(folder: str, out: str) -> None:
    sys.path.insert(0, folder)
    from score import cases

    rows, known = [], {}
    for case in cases(Path(folder)):
        classes, key = case.source.shape[1], (case.model, case.source[:9].tobytes())
        if key not in known:
            source = frame(softmax(case.source, 1), label=case.source_labels)
            metrics = ["accuracy", "confusion_matrix" if classes == 2 else "f1"]
            known[key] = fitted(source, classes, metrics)
        rows.append(on_case(known[key], case.target))
    pd.DataFrame(rows).to_csv(out, index=False)


def timed(file: str) -> None:
    saved, times = np.load(file), []
    source, target = frame(saved["source"], label=saved["labels"]), frame(saved["target"])
    for _ in range(3):
        start = time.perf_counter()
        fitted(source, saved["source"].shape[1], ["accuracy"]).estimate(target)
        times.append(time.perf_counter() - start)
    print(min(times))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"bank": bank, "time": timed}[sys.argv[1]](*sys.argv[2:])
