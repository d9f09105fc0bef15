"""Models that the study knows only by their outputs: a folder of [<condition>__]<model>.npz."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shiftgauge.api.outputs import refuse_if_most_are_relabelled
from shiftgauge.api.saving import read_outputs
from shiftgauge.data.datasets import Environment
from shiftgauge.data.folders import name_of, subfolders
from shiftgauge.data.hashes import Hashes, content_hash
from shiftgauge.data.images import Images, Part
from shiftgauge.data.splits import Roles
from shiftgauge.errors import UserError, unknown
from shiftgauge.files import digest
from shiftgauge.measures.case_building import divide
from shiftgauge.workflow.config_files import expanded
from shiftgauge.workflow.origins.base import Cut, Origin, Outputs, Record
from shiftgauge.workflow.plan import Model, PlannedStudy, Shard
from shiftgauge.workflow.stored_outputs import read_output

SOURCE, ONE_CONDITION = "", "all"  # no target is nameless, so the source is


def _files(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("[!.]*.npz") if path.is_file()), key=name_of)


def _names(file: Path) -> tuple[str, str]:
    """Its condition's and its own."""
    condition, _, model = name_of(file).removesuffix(".npz").rpartition("__")
    return condition or ONE_CONDITION, model


def _survey(file: Path) -> dict[str, Any]:
    source, targets, relabelled = read_outputs(file)
    sides = {SOURCE: source, **targets}
    labels = {
        name: hashlib.sha256(side.labels.tobytes()).hexdigest() for name, side in sides.items()
    }
    return {
        "labels": labels,
        "classes": source.logits.shape[1],
        "features": source.features is not None,
        "relabelled": relabelled,
    }


def _refuse_other_rows(surveys: dict[Path, dict[str, Any]]) -> None:
    (first, expected), *others = surveys.items()
    for file, found in others:
        own, theirs = found["labels"], expected["labels"]
        if own.keys() != theirs.keys():
            what = f"only one has the target '{min(own.keys() ^ theirs.keys())}'"
        elif odd := [name for name in own if own[name] != theirs[name]]:
            what = "they differ in the labels of " + (f"'{odd[0]}'" if odd[0] else "the source")
        elif found["classes"] != expected["classes"]:
            what = "they differ in their number of classes"
        else:
            continue
        raise UserError(
            f"{file} and {first} are of one condition, but {what}. Save both on the same rows, in "
            "one order, or give them different conditions: <condition>__<model>.npz."
        )


def _all_rows(labels: np.ndarray) -> tuple[Part, Roles]:
    """The same rows play every role. In place of pixels, each has its number."""
    rows = np.arange(len(labels))
    return Part(Images.of(rows), labels), Roles(rows, rows, rows, rows)


class SavedOutputs(Origin):
    reads_decoded, found_as, quick = False, "saved outputs", True

    @staticmethod
    def serves(planned: PlannedStudy) -> bool:
        return planned.study.outputs is not None

    @property
    def folder(self) -> Path:
        assert self.study.outputs
        return expanded(self.study.outputs)

    def studies(self, name: str) -> dict[str, PlannedStudy]:
        """Each sub-folder is a dataset, and so are any files beside them."""
        if not self.folder.is_dir():
            raise UserError(f"There is no folder {self.folder}. Correct the study's `outputs`.")
        folders = {self.study.dataset or self.folder.resolve().name: self.folder}
        folders = {
            n: f for n, f in [*folders.items(), *subfolders(self.folder).items()] if _files(f)
        }
        if not folders:
            raise UserError(f"{self.folder} holds no .npz file. Write them with save_outputs.")
        found = {}
        for dataset, folder in folders.items():
            own = {"dataset": dataset, "outputs": folder, "device": "cpu"}
            planned = PlannedStudy(
                study=self.study.model_copy(update=own), dataset=self.planned.dataset
            )
            found[name if len(folders) == 1 else f"{name}/{dataset}"] = planned
        return found

    def _model(self, file: Path, trial: int, hashes: Hashes) -> Model:
        (condition, name), content = _names(file), hashes.of(file)
        model_id = digest(content, self.study.dataset, condition, name)
        return Model(
            id=model_id, trial=trial, split=0, pool=condition, steps=[0], file=(file, content)
        )

    def plan(self, hashes: Hashes) -> Iterator[Shard]:
        conditions: dict[str, dict[Path, Any]] = {}
        for file in _files(self.folder):
            conditions.setdefault(_names(file)[0], {})[file] = hashes.fact(file, "outputs", _survey)
        wanted = ["+".join(names) for names in self.study.conditions]
        if extra := set(wanted) - conditions.keys():
            raise unknown(f"condition in {self.folder}:", min(extra), conditions)
        self.planned.lacks = ["model", "images"]
        for condition in wanted or conditions:
            _refuse_other_rows(surveys := conditions[condition])
            refuse_if_most_are_relabelled({f: s["relabelled"] for f, s in surveys.items()})
            if not all(survey["features"] for survey in surveys.values()):
                self.planned.lacks.append("features")
            targets = sorted(next(iter(surveys.values()))["labels"].keys() - {SOURCE})
            for name in targets:  # a model's identity already covers its data
                environment = Environment(name=name, dataset=self.planned.dataset, key=name)
                self.planned.environments[name] = environment
            models = [self._model(file, trial, hashes) for trial, file in enumerate(surveys)]
            yield Shard(condition=condition, sources=[SOURCE], targets=targets, models=models)

    def checkpoint(self, model: Model, step: int) -> Path:
        assert model.file
        return model.file[0]

    def record(self, shard: Shard, model: Model, step: int, earlier: Record | None) -> Record:
        return {"checksum": model.id, "unusable": ""}

    def description(self, model: Model) -> dict[str, Any]:
        file = self.checkpoint(model, 0)
        return {"name": _names(file)[1], "checkpoint": str(file)}

    def outputs(self, shard: Shard, model: Model, step: int, record: Record) -> Outputs:
        """The labels go beside the logits, so that later jobs need not read the user's file."""
        assert model.file
        if content_hash(model.file[0]) != model.file[1]:
            raise UserError(f"{model.file[0]} changed after this run was planned. Run again.")
        source, targets, _ = read_outputs(model.file[0])
        sides = [source, *(targets[name] for name in shard.targets)]
        found: Outputs = {"logits": {}, "features": {}}
        first, *others = (_all_rows(side.labels) for side in sides)
        for key, (part, kept) in divide(
            [first], others, self.study.samples, self.study.seed
        ).items():
            role, number = key.split("/")
            side = source if role in ("training", "validation") else sides[1 + int(number)]
            found["logits"][key] = side.logits[part.images.row]
            features = np.zeros((len(side.labels), 0)) if side.features is None else side.features
            found["features"][key] = features[part.images.row[:kept]]
        found["logits"] |= {f"labels/{i}": side.labels for i, side in enumerate(sides)}
        return found

    def environments(self, shard: Shard, model: Model, record: Record) -> Cut:
        path = self.store.outputs(model.id, 0, "logits", shard.outputs)
        names = enumerate(shard.sources + shard.targets)
        return {name: _all_rows(read_output(path, f"labels/{i}")) for i, name in names}
