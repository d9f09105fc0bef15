"""Computing things again because the user asked for it, as with `snakemake -F` or `-R`.

Jobs skip whatever the store has, and a cluster starts every job with `--force`. So the submitting
process tells the jobs which of them the user forced.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from shiftgauge.files import write_bytes

if TYPE_CHECKING:
    from shiftgauge.workflow.graph import Graph, Job


@dataclass(frozen=True)
class Forced:
    run: str = ""  # tells one forced run from another
    stages: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return json.dumps(vars(self)) if self.stages or self.outputs else ""

    @staticmethod
    def read(text: str) -> "Forced":
        return Forced(**json.loads(text or "{}"))

    def jobs(self, graph: "Graph") -> "set[Job]":
        """The jobs that were named, and all that are made from them."""
        found: set[Job] = set()
        for stage, jobs in graph.jobs.items() if str(self) else ():
            for job in jobs.values():
                named = stage in self.stages or str(job.output) in self.outputs
                if named or not found.isdisjoint(job.inputs):
                    found.add(job)
        return found


@dataclass(frozen=True)
class Redo:
    """Which of its stored work a job may keep. By default, all."""

    run: str = ""
    since: int = 0  # when the job's first forced attempt began, by the store's clock

    def keeps(self, path: Path) -> bool:
        return path.exists() and path.stat().st_mtime_ns >= self.since


def note_of(job: "Job") -> Path:
    """A file that exists from a forced job's start until it has finished."""
    return job.output.with_name(f".{job.output.name}.redo")


@contextmanager
def redoing(job: "Job", run: str) -> Iterator[Redo]:
    """`run` is empty unless the job is forced. Either way, an unfinished forced job goes on."""
    note = note_of(job)
    if run and not (note.exists() and note.read_text() == run):
        write_bytes(note, run.encode())
    yield Redo(note.read_text(), note.stat().st_mtime_ns) if note.exists() else Redo()
    note.unlink(missing_ok=True)
