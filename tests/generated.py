"""A results folder of any size with known structure, made without training."""

import itertools
import json

import numpy as np
import pandas as pd

from shiftgauge.measures.registry import Registry

EXAMPLE = {
    "source": [[-1, -1], [1, -1]],
    "target": [[-1, 1], [1, 1]],
    "labels": [0, 1],
    "scores": {"joint": [0, 1, 0], "domain": [0, 0, 1], "source": [0, 1, 0]},
    "lambda": 0,
    "h_div": 2,
    "source_error": 0,
    "target_error": 0,
}


def write_results(folder, datasets, models=40, seed=0):
    """`datasets` gives each one's environments. Measure i is ±(the error) plus noise that grows
    with i; `atc` is the error itself; `jacobian` is missing for the first model of each condition.
    """
    rng, registry, rows = np.random.default_rng(seed), Registry(), []
    for dataset, names in datasets.items():
        for held_out in (
            c for n in (1, 2) for c in itertools.combinations(names, n) if n < len(names)
        ):
            condition = "+".join(held_out)
            rows += [
                (dataset, condition, f"{dataset}/{condition}/{m}", m, t)
                for m in range(models)
                for t in held_out
            ]
    rows = pd.DataFrame(
        rows, columns=["dataset", "condition", "model_id", "trial", "target"]
    ).assign(step=9)
    error = rng.uniform(0.05, 0.6, len(rows))
    values = {
        name: (-1) ** i * error + rng.normal(0, 0.05 + i / 200, len(rows))
        for i, name in enumerate(registry.measures)
    }
    values |= {
        "target_error": error,
        "atc": error,
        "source_error": error / 2 + rng.normal(0, 0.08, len(rows)),
    }
    values["jacobian"] = np.where(rows["trial"] == 0, np.nan, values["jacobian"])
    long = pd.concat(rows.assign(measure=name, value=v) for name, v in values.items()).drop(
        columns="trial"
    )
    long["reason"] = np.where(long["value"].isna(), "a <reason>", None)
    folder.mkdir(parents=True, exist_ok=True)
    listed = rows.drop_duplicates("model_id").assign(
        steps=9, unusable=None, device="CPU", seconds=1.0, torch_version="2"
    )
    tables = {
        "models": listed,
        "measures": long,
        "control": long.drop_duplicates(["model_id", "measure"]),
        "noise": long[:0].assign(repeat=0),
    }
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    about = {
        "format_version": 1,
        "shiftgauge_version": "0",
        "name": folder.name,
        "label": "Reduced study: generated.",
        "experiment": "domains",
        "example": EXAMPLE,
        "datasets": {
            d: {"scored_images": dict.fromkeys(names, 1000)} for d, names in datasets.items()
        },
        "measures": {
            name: {
                "family": f.name,
                "estimates_error": name in f.estimates,
                "sees_labels": "target_labels" in f.needs,
            }
            for name, f in registry.measures.items()
        },
    }
    (folder / "study.json").write_text(json.dumps(about))
    return folder
