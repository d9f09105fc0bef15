"""The measure job: one family on a shard. Values are also kept per model, so none is redone."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json as pj
import pyarrow.parquet as pq

from shiftgauge.errors import Missing, UserError
from shiftgauge.files import atomic, digest, read_json, seed_of, write_json
from shiftgauge.fingerprint import fingerprint
from shiftgauge.measures.case import Case, Pool, absent
from shiftgauge.measures.case_building import Cases
from shiftgauge.measures.evaluate import Result, all_missing, as_numbers, evaluate
from shiftgauge.progress import progress
from shiftgauge.workflow.forward import read_output
from shiftgauge.workflow.inputs import Inputs
from shiftgauge.workflow.plan import Measuring, Model, Plan, PlannedFamily
from shiftgauge.workflow.planner import forward_code

# What a value is for: ("target", its number), ("control", 0) or ("noise", the repeat).
View = tuple[str, int]
SCHEMA = pa.schema(
    {
        "model_id": pa.string(),
        "step": pa.int32(),
        "view": pa.string(),
        "number": pa.int32(),
        "measure": pa.string(),
        "value": pa.float64(),
        "reason": pa.string(),
    }
)


@dataclass
class Subject:
    """One checkpoint under one family."""

    inputs: Inputs
    planned: PlannedFamily
    model: Model
    step: int
    record: dict[str, Any]

    def __post_init__(self) -> None:
        name, key = self.planned.family.name, self.planned.key
        self.path = self.inputs.store.values(self.model.id, self.step, name, key)
        self.known: dict[str, Result] = read_json(self.path) if self.path.exists() else {}

    @cached_property
    def cases(self) -> Cases:
        inputs, needs = self.inputs, self.planned.family.needs
        logits, features = (
            partial(
                read_output,
                inputs.store.outputs(self.model.id, self.step, kind, inputs.shard.outputs),
            )
            for kind in ("logits", "features")
        )
        return Cases(
            inputs.parts(self.model, self.record),
            logits,
            features if "features" in needs else None,
            "target_labels" in needs,
            seed_of(self.model.id, inputs.study.seed),
        )

    @cached_property
    def tools(self) -> dict[str, Any]:
        family = self.planned.family
        model = (
            self.inputs.classifier(self.model, self.step)
            if "model" in family.needs
            else absent("model")
        )
        return {"model": model, "device": self.inputs.device} if family.on_device else {}

    def case(self, view: View) -> Case:
        kind, number = view
        if kind == "control":
            return self.cases.control()
        return self.cases.target(number) if kind == "target" else self.cases.subsample(number)


def _groups(plan: Plan, job: Measuring) -> Iterator[list[Subject]]:
    """Checkpoints that are measured together: a pool, or one alone."""
    planned = plan.family_of(job)
    groups: dict[tuple[str, int], list[tuple]] = {}
    for key in job.shards:
        inputs = Inputs(plan, plan.shards[key])
        records = read_json(plan.store.forwarded(key, "logits"))
        few = [model.id for model in inputs.shard.models[: inputs.study.noise.models]]
        for model, step in inputs.shard.checkpoints():
            if not job.noise or (model.id in few and step == model.steps[-1]):
                record = records[f"{model.id}/{step}"]
                pooled = "pool" in planned.family.needs and not record["unusable"]
                members = groups.setdefault((model.pool if pooled else model.id, step), [])
                members.append((inputs, planned, model, step, record))
    for members in groups.values():
        yield [Subject(*member) for member in members]


def _pool(cases: list[Case]) -> tuple[Pool, list[int]]:
    """The pool of those with finite outputs, and each one's place in it."""
    sound = [all(np.isfinite(s.logits).all() for s in (c.validation, c.target)) for c in cases]
    members = [case for case, finite in zip(cases, sound, strict=True) if finite]
    pool = Pool([case.validation for case in members], [case.target for case in members])
    return pool, (np.cumsum(sound) - 1).tolist()


def _measure(group: list[Subject], view: View, used: dict[tuple, Result]) -> list[Result]:
    inputs, planned = group[0].inputs, group[0].planned
    if reason := group[0].record["unusable"]:
        return [all_missing(planned.family, reason)]
    target = inputs.shard.targets[view[1] if view[0] == "target" else 0]
    data = None if view[0] == "control" else inputs.planned.environments[target].key
    weights = [subject.record["checksum"] for subject in group]
    others = [used.get((subject.model.id, subject.step, *view), {}) for subject in group]
    others = [{name: result[name] for name in planned.family.uses} for result in others]
    key = digest(weights, data, others, view if view[0] != "target" else None)
    if any(key not in subject.known for subject in group):
        try:
            cases = [subject.case(view) for subject in group]
        except Missing as missing:
            return [all_missing(planned.family, str(missing)) for _ in group]
        if "pool" in planned.family.needs:
            pool, places = _pool(cases)
            cases = [replace(c, pool=pool, member=i) for c, i in zip(cases, places, strict=True)]
        for subject, case, values in zip(group, cases, others, strict=True):
            case = replace(case, values=as_numbers(values), **subject.tools)
            subject.known[key] = evaluate(planned.family, planned.settings, case)
            write_json(subject.path, subject.known)
    return [subject.known[key] for subject in group]


def _used(plan: Plan, job: Measuring) -> dict[tuple, Result]:
    found: dict[tuple, Result] = {}
    for key in job.uses:
        path = plan.store.measured(plan.measuring[key].family, key)
        for row in pq.ParquetFile(path).read().to_pylist():
            *where, measure, value, reason = row.values()
            found.setdefault(tuple(where), {})[measure] = reason or value
    return found


def measure_job(plan: Plan, key: str) -> None:
    job = plan.measuring[key]
    planned, shard = plan.family_of(job), plan.shards[job.shards[0]]
    if (fingerprint(planned.family.path), forward_code()) != (planned.code, plan.forward_code):
        raise UserError(
            f"The code of '{job.family}' changed after this run was planned. Run again."
        )
    study, used, rows = plan.studies[shard.study].study, _used(plan, job), []
    views = [("target", number) for number in range(len(shard.targets))]
    views += [("control", 0)] * study.control
    total = sum(len(plan.shards[name].checkpoints()) for name in job.shards)
    if job.noise:
        views = [("noise", repeat) for repeat in range(study.noise.repeats)]
        total = min(total, study.noise.models)
    with progress(f"{job.family}, without {shard.condition}", total * len(views)) as bar:
        for group in _groups(plan, job):
            for view in views:
                for subject, result in zip(group, _measure(group, view, used), strict=True):
                    for name, value in result.items():
                        pair = (None, value) if isinstance(value, str) else (value, None)
                        rows.append((subject.model.id, subject.step, *view, name, *pair))
                bar.update(len(group))
            group.clear()  # frees the model and its cached work before the next is loaded
    # Through JSON, as pyarrow imports pandas to read Python lists: a third of a small job's time.
    lines = "\n".join(json.dumps(dict(zip(SCHEMA.names, row, strict=True))) for row in rows)
    table = pj.read_json(pa.BufferReader(lines.encode()), parse_options=pj.ParseOptions(SCHEMA))
    with atomic(plan.store.measured(job.family, key)) as temporary:
        pq.write_table(table, temporary)
