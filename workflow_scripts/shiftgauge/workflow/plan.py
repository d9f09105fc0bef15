"""A plan: everything a study will do, written once and read by each job."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from shiftgauge.analysis.layout import Experiment
from shiftgauge.data.datasets import Dataset, Environment
from shiftgauge.data.domainbed_runs import Run
from shiftgauge.files import digest, write_bytes
from shiftgauge.measures.registry import Family
from shiftgauge.models.architecture import Architecture
from shiftgauge.training.recipe import Recipe
from shiftgauge.workflow.config import Study
from shiftgauge.workflow.store import Store


class Model(BaseModel):
    id: str
    trial: int
    split: int
    pool: str  # models of a condition with the same value have identical splits
    dropout: float = 0
    recipe: Recipe | None = None  # either it is trained here
    run: Run | None = None  # or DomainBed trained it
    steps: list[int]  # its checkpoints, ascending


class Shard(BaseModel):
    """Models of one condition that share a process."""

    study: str
    condition: str
    sources: list[str]
    targets: list[str]
    models: list[Model]
    trained: str  # key of its training job; a shard's own key is that of its forward job
    outputs: str  # key of each model's logits and features

    def checkpoints(self) -> list[tuple[Model, int]]:
        return [(model, step) for model in self.models for step in model.steps]


class Measuring(BaseModel):
    """One family on one shard, or on all of a condition's shards if it needs a pool."""

    family: str
    shards: list[str]
    uses: list[str] = []  # keys of the jobs whose values it reads
    noise: bool = False  # repeats on subsamples of the first few models


class PlannedFamily(BaseModel):
    family: Family
    settings: dict[str, Any]
    code: str  # fingerprint of its file and helpers
    key: str  # and of its settings, its samples and the families it uses


class PlannedStudy(BaseModel):
    study: Study
    dataset: Dataset
    environments: dict[str, Environment]
    architecture: Architecture
    measures: list[str]
    families: dict[str, PlannedFamily]
    left_out: dict[str, str] = {}  # DomainBed runs, with the reason


class Plan(BaseModel):
    name: str
    store: Store
    results: Path
    experiment: Experiment
    forward_code: str
    example: str  # key of figure 4's job; empty if the study has no such figure
    studies: dict[str, PlannedStudy]
    shards: dict[str, Shard]
    measuring: dict[str, Measuring]

    @property
    def label(self) -> str:
        """Says wherever a result appears that the study is a reduced one."""
        reduced = [s.study.reduced for s in self.studies.values() if s.study.reduced]
        return f"Reduced study: {'; '.join(dict.fromkeys(reduced))}." if reduced else ""

    def save(self) -> Path:
        text = self.model_dump_json()
        path = self.store.plan(digest(text))
        if not path.exists():
            write_bytes(path, text.encode())
        return path

    @staticmethod
    def load(path: Path) -> "Plan":
        return Plan.model_validate_json(path.read_bytes())

    def family_of(self, job: Measuring) -> PlannedFamily:
        return self.studies[self.shards[job.shards[0]].study].families[job.family]
