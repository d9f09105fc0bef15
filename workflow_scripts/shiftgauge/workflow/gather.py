"""The gather job: from the store to a results folder's Parquet files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shiftgauge import __version__
from shiftgauge.analysis.layout import RESULTS_VERSION
from shiftgauge.files import atomic, read_json, write_bytes
from shiftgauge.measures.evaluate import Result, settle
from shiftgauge.measures.registry import Family
from shiftgauge.workflow.plan import Plan, PlannedStudy

RECORDED = ("seconds", "device", "training_version", "shiftgauge_version", "torch_version")
COLUMNS = ["dataset", "condition", "model_id", "step", "target", "measure", "value", "reason"]


def _models(plan: Plan) -> Iterator[dict[str, Any]]:
    for key, shard in plan.shards.items():
        planned, records = plan.studies[shard.study], read_json(plan.store.forwarded(key, "logits"))
        for model in shard.models:
            record, step = records[f"{model.id}/{model.steps[-1]}"], model.steps[-1]
            row: dict[str, Any] = {"dataset": planned.study.dataset, "condition": shard.condition}
            row |= {"model_id": model.id, "trial": model.trial, "split": model.split, "steps": step}
            row["algorithm"] = model.run.algorithm if model.run else "ERM"
            if model.recipe:
                row |= {"network": planned.architecture.name, "dropout": model.dropout}
                row |= model.recipe.model_dump()
                row["checkpoint"] = str(
                    plan.store.checkpoint(model.id, step).relative_to(plan.store.root)
                )
            elif model.run:
                theirs = {"learning_rate": "lr", "dropout": "resnet_dropout"}
                for name in ("learning_rate", "batch_size", "weight_decay", "dropout"):
                    row[name] = model.run.hparams.get(theirs.get(name, name))
                row["checkpoint"] = str(model.run.folder / "model.pkl")
            row |= {name: record.get(name) for name in RECORDED}
            yield row | {"weights": record["checksum"], "unusable": record["unusable"] or None}


def _settled(family: Family, rows: pd.DataFrame) -> pd.DataFrame:
    """Apply a family's `settle` to the private values that it stored."""
    where = ["model_id", "step", "view", "number"]
    results: dict[tuple, Result] = {}
    keys = list(rows[where].itertuples(index=False, name=None))
    for key, name, value in zip(keys, rows["measure"], rows["value"], strict=True):
        results.setdefault(key, {})[name] = value
    settle(family, list(results.values()))
    return rows.assign(value=[results[k][n] for k, n in zip(keys, rows["measure"], strict=True)])


def _values(plan: Plan, name: str) -> Iterator[pd.DataFrame]:
    planned = plan.studies[name]
    jobs: dict[str, list[Path]] = {}
    for key, job in plan.measuring.items():
        if plan.shards[job.shards[0]].study == name:
            jobs.setdefault(job.family, []).append(plan.store.measured(job.family, key))
    shards = [shard for shard in plan.shards.values() if shard.study == name]
    places = pd.DataFrame(
        (model.id, shard.condition, number, target)
        for shard in shards
        for model in shard.models
        for number, target in enumerate(shard.targets)
    ).set_axis(["model_id", "condition", "place", "target"], axis=1)
    for family, paths in jobs.items():
        rows = pa.concat_tables(pq.ParquetFile(path).read() for path in paths).to_pandas()
        if rows["measure"].str.startswith("_").any():
            rows = _settled(planned.families[family].family, rows)
        rows = rows[rows["measure"].isin(planned.measures)]
        rows = rows.assign(
            dataset=planned.study.dataset, place=rows["number"] * (rows["view"] == "target")
        )
        yield rows.merge(places, on=["model_id", "place"])


def _describe(plan: Plan, name: str, planned: PlannedStudy) -> dict[str, Any]:
    scored: dict[str, int] = {}
    for key, shard in plan.shards.items():
        if shard.study == name:
            record = next(iter(read_json(plan.store.forwarded(key, "logits")).values()))
            scored |= dict(zip(shard.targets, record["scored"], strict=True))
    return {
        "study": planned.study.model_dump(mode="json", exclude={"extends", "combines", "settings"}),
        "settings": {family: entry.settings for family, entry in planned.families.items()},
        "fingerprints": {family: entry.key for family, entry in planned.families.items()},
        "data": {environment: e.key for environment, e in planned.environments.items()},
        "scored_images": scored,
        "left_out": planned.left_out,
    }


def gather(plan: Plan) -> None:
    def write(table: pd.DataFrame, name: str) -> None:
        arrow = pa.Table.from_pandas(table, preserve_index=False)
        stamp = {"shiftgauge_format_version": str(RESULTS_VERSION), "shiftgauge_label": plan.label}
        with atomic(plan.results / f"{name}.parquet") as temporary:
            pq.write_table(arrow.replace_schema_metadata(stamp), temporary, compression="zstd")

    write(pd.DataFrame(_models(plan)), "models")
    values = pd.concat(rows for name in plan.studies for rows in _values(plan, name))
    values = values.sort_values(["dataset", "condition", "measure", "model_id", "step", "number"])
    write(values.loc[values["view"] == "target", COLUMNS], "measures")
    write(values.loc[values["view"] == "control", COLUMNS].assign(target="source"), "control")
    noise = values.loc[values["view"] == "noise", [*COLUMNS, "number"]]
    write(noise.rename(columns={"number": "repeat"}), "noise")
    measures = {
        name: {
            "family": entry.family.name,
            "estimates_error": name in entry.family.estimates,
            "sees_labels": "target_labels" in entry.family.needs,
        }
        for planned in plan.studies.values()
        for entry in planned.families.values()
        for name in entry.family.measures
        if name in planned.measures
    }
    about = {
        "format_version": RESULTS_VERSION,
        "shiftgauge_version": __version__,
        "name": plan.name,
        "label": plan.label,
        "experiment": plan.experiment,
        "datasets": {s.study.dataset: _describe(plan, name, s) for name, s in plan.studies.items()},
        "measures": measures,
        "example": read_json(plan.store.example(plan.example)) if plan.example else None,
    }
    write_bytes(plan.results / "study.json", json.dumps(about, indent=1).encode())
