"""A plan: everything a study will do, written once and read by each job."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from shiftgauge.analysis.layout import Experiment
from shiftgauge.data.datasets import Dataset, Environment
from shiftgauge.data.domainbed_runs import Run
from shiftgauge.files import digest, read_json, write_bytes, write_json
from shiftgauge.measures.registry import Family
from shiftgauge.models.architecture import Architecture
from shiftgauge.training.recipe import Recipe
from shiftgauge.workflow.config import Study
from shiftgauge.workflow.store import Store, slug

# What a value is for: ("target", its number), ("control", 0) or ("noise", the repeat).
View = tuple[str, int]


class Model(BaseModel):
    id: str
    trial: int
    split: int
    pool: str  # models of a condition with the same value have identical splits
    steps: list[int]  # its checkpoints, ascending
    checked_against: str = ""  # key of whatever else decides if it is usable
    network: int = 0  # its place in the study's list
    dropout: float = 0
    recipe: Recipe | None = None  # if it is trained here
    run: Run | None = None  # if DomainBed trained it
    file: tuple[Path, str] | None = None  # if it is saved outputs: their file and its hash


class Shard(BaseModel):
    """Models of one condition that share a process."""

    study: str = ""
    condition: str
    number: int = 1  # within the condition
    sources: list[str]
    targets: list[str]
    models: list[Model]
    outputs: str = ""  # key of each model's logits and features

    def checkpoints(self) -> list[tuple[Model, int]]:
        return [(model, step) for model in self.models for step in model.steps]


class FamilyJob(BaseModel):
    """One family on one shard, or on several if it needs a pool or they are quick to measure."""

    family: str
    shards: list[str]
    after: list[str] = []  # keys of the family jobs that must come first
    noise: list[str] = []  # if set, it measures only these models, on subsamples

    def measures(self, model: Model, step: int) -> bool:
        return not self.noise or (model.id in self.noise and step == model.steps[-1])


class PlannedFamily(BaseModel):
    family: Family
    settings: dict[str, Any]
    code: str  # fingerprint of its file and helpers
    key: str  # and of its settings, its samples, the families it uses and the layers below


class PlannedStudy(BaseModel):
    study: Study
    dataset: Dataset
    environments: dict[str, Environment] = {}
    architectures: list[Architecture] = []
    encoders: list[Architecture] = []  # the frozen one below each of those, if any
    measures: list[str] = []
    families: dict[str, PlannedFamily] = {}
    lacks: list[str] = []  # the NEEDS of measures that its models cannot meet
    left_out: dict[str, str] = {}  # models that were found but cannot be used, with the reason


class Plan(BaseModel):
    name: str
    label: str = ""  # the caption of every result
    store: Store
    results: Path
    owner: str  # tells this study from others in the store: a digest of its results' full path
    experiment: Experiment
    code: dict[str, str]  # fingerprints of the stages that make the results folder
    studies: dict[str, PlannedStudy] = {}
    shards: dict[str, Shard] = {}
    family_jobs: dict[str, FamilyJob] = {}

    def study_of(self, job: FamilyJob) -> PlannedStudy:
        return self.studies[self.shards[job.shards[0]].study]

    def family_of(self, job: FamilyJob) -> PlannedFamily:
        return self.study_of(job).families[job.family]

    def views(self, job: FamilyJob, shard: Shard) -> list[View]:
        study, targets = self.study_of(job).study, shard.targets
        if job.noise:
            return [("noise", repeat) for repeat in range(study.noise.repeats)]
        return [("target", n) for n in range(len(targets))] + [("control", 0)] * study.control

    @property
    def path(self) -> Path:
        folder = self.store.studies / f"{slug(self.name)}-{self.owner}"
        return folder / f"{digest(self.model_dump_json())}.json"

    @property
    def claim(self) -> Path:
        return self.store.claims / f"{self.owner}.json"

    def kept_models(self) -> list[str]:
        shards = (s for s in self.shards.values() if self.studies[s.study].study.keeps_checkpoints)
        return [model.id for shard in shards for model in shard.models]

    def save(self) -> Path:
        """Also claims the checkpoints that it keeps, so that no other study prunes them."""
        claimed = set(read_json(self.claim)) if self.claim.exists() else set()
        if not claimed.issuperset(kept := self.kept_models()):
            write_json(self.claim, sorted(claimed.union(kept)))
        if not (path := self.path).exists():
            write_bytes(path, self.model_dump_json().encode())
        return path

    @staticmethod
    def load(path: Path) -> "Plan":
        return Plan.model_validate_json(path.read_bytes())
