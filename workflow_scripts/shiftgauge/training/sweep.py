"""Training many models in one process, with checkpoints that survive being killed."""

import platform
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from shiftgauge import __version__, device
from shiftgauge.errors import UserError
from shiftgauge.models import checkpoint, tensors
from shiftgauge.models.networks import Network
from shiftgauge.training.recipe import Recipe
from shiftgauge.training.trainer import BLOCK, Run
from shiftgauge.versions import TRAINING_VERSION


def save_trained(
    path: Path, network: Network, seed: int, recipe: Recipe, on: torch.device, about: dict[str, Any]
) -> None:
    """A checkpoint, with what trained it."""
    provenance = {
        "recipe": recipe.model_dump(),
        "device": device.describe(on),
        "training_version": TRAINING_VERSION,
        "shiftgauge_version": __version__,
        "torch_version": torch.__version__,
        "python_version": platform.python_version(),
    }
    checkpoint.save(path, network, seed, about | provenance)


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
        unusable = f"training diverged by step {run.steps_done}" if diverged else ""
        about = {"step": step, "seconds": seconds, "unusable": unusable}
        save_trained(
            self.checkpoints[step], run.network, run.seed, run.recipe, run.data.device, about
        )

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
