"""Training many models in one process, with checkpoints that survive being killed."""

import platform
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from shiftgauge import __version__, device
from shiftgauge.errors import UserError
from shiftgauge.models import checkpoint, tensors
from shiftgauge.training.trainer import BLOCK, Run
from shiftgauge.versions import TRAINING_VERSION


@dataclass
class Task:
    """A run, and where to save it at which steps."""

    run: Run
    checkpoints: dict[int, Path]
    resume: Path
    save_seconds: float = 300

    def _restore(self) -> float:
        """Pick up saved state, if it precedes every wanted checkpoint. Gives its seconds."""
        if not self.resume.exists():
            return 0
        try:
            state, about = tensors.read(self.resume)
        except UserError as error:
            print(f"{error} Starting this model again.", file=sys.stderr)
            return 0
        if int(state["run/steps"]) >= min(self.checkpoints):
            return 0
        self.run.restore(state)
        print(f"Resuming {self.resume.parent.name} at step {self.run.steps_done}", flush=True)
        return about["seconds"]

    def _save(self, step: int, seconds: float, diverged: bool) -> None:
        run = self.run
        about = {
            "step": step,
            "recipe": run.recipe.model_dump(),
            "unusable": f"training diverged by step {run.steps_done}" if diverged else "",
            "seconds": seconds,
            "device": device.describe(run.data.device),
            "training_version": TRAINING_VERSION,
            "shiftgauge_version": __version__,
            "torch_version": torch.__version__,
            "python_version": platform.python_version(),
        }
        checkpoint.save(self.checkpoints[step], run.network, run.seed, about)

    def steps(self) -> Iterator[int]:
        """Train, yielding the number of images seen since the last yield."""
        run, saved = self.run, time.monotonic()
        started, diverged = saved - self._restore(), False
        yield run.steps_done * run.batch
        for step in sorted(self.checkpoints):
            while run.steps_done < step and not diverged:
                run.step()
                if run.steps_done % BLOCK == 0 or run.steps_done == step:
                    diverged = run.diverged()
                if run.steps_done < step and time.monotonic() - saved > self.save_seconds:
                    tensors.write(self.resume, run.state(), {"seconds": time.monotonic() - started})
                    saved = time.monotonic()
                yield run.batch
            self._save(step, time.monotonic() - started, diverged)
        self.resume.unlink(missing_ok=True)


def interleave(tasks: Iterable[Task], together: int) -> Iterator[int]:
    """Advance up to `together` tasks in turn. On a GPU their streams then overlap."""
    waiting = iter(tasks)
    active: list[Iterator[int]] = []
    while True:
        while len(active) < together and (task := next(waiting, None)):
            active.append(task.steps())
        if not active:
            return
        for steps in list(active):
            if (images := next(steps, None)) is None:
                active.remove(steps)
            else:
                yield images
