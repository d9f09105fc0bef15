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
        split=0, steps=9, unusable=None, device="CPU", seconds=1.0, torch_version="2"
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


def add_own(folder, name, values, **about):
    """Add a user's measure: `values` of the target errors, in the order of the file."""
    long = pd.read_parquet(folder / "measures.parquet")
    errors = long[long["measure"] == "target_error"]
    own = errors.assign(measure=name, value=values(errors["value"].to_numpy()))
    pd.concat([long, own]).to_parquet(folder / "measures.parquet", index=False)
    plain = {"family": name, "estimates_error": False, "sees_labels": False, "own": True}
    measures = json.loads((folder / "study.json").read_text())["measures"]
    change_study(folder, measures=measures | {name: plain | about})


def change_study(folder, **changes):
    path = folder / "study.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def write_saved_outputs(folder, datasets, seed=0):
    """A study of models known only by their logits.

    `datasets` gives each one's conditions, each as its numbers of models and of targets.
    """
    rng, rows = np.random.default_rng(seed), []
    for dataset, conditions in datasets.items():
        for c, (models, targets) in enumerate(conditions):
            for m, t in itertools.product(range(models), range(targets)):
                rows.append((dataset, f"source {c}", f"{dataset}/{c}/{m}", f"target {c}.{t}"))
    rows = pd.DataFrame(rows, columns=["dataset", "condition", "model_id", "target"])
    model = pd.factorize(rows["model_id"])[0]
    source = rng.uniform(0.05, 0.3, model.max() + 1)[model]
    error = source + rng.uniform(0, 0.2, len(rows))
    values = {"source_error": source, "target_error": error}
    for i, name in enumerate(("atc", "doc", "entropy_target", "entropy_source", "mano", "cot")):
        values[name] = error + rng.normal(0, 0.03 * (i + 1), len(rows))
    long = pd.concat(
        rows.assign(step=0, measure=name, value=v, reason=None) for name, v in values.items()
    )
    listed = rows.drop_duplicates("model_id").drop(columns="target")
    listed = listed.assign(name=listed["model_id"], trial=range(len(listed)), split=0, steps=0)
    listed = listed.assign(checkpoint="outputs.npz", weights="0", unusable=None)
    listed = listed.assign(seconds=None, device=None, torch_version=None)
    write_results(folder, {"replaced": "ab"}, 1)
    tables = {"models": listed, "measures": long, "control": long[:0]}
    for name, table in tables.items():
        table.to_parquet(folder / f"{name}.parquet", index=False)
    measures = json.loads((folder / "study.json").read_text())["measures"]
    change_study(
        folder,
        label="",
        example=None,
        measures={name: measures[name] for name in values},
        datasets={
            dataset: {
                "study": {"dataset": dataset, "domainbed": None, "training": {"steps": 5000}},
                "scored_images": dict.fromkeys(own["target"], 1000),
            }
            for dataset, own in rows.groupby("dataset")
        },
    )
    return folder
