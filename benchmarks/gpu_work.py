"""The rows of gpu.py's table. Each is a function that gives its result as text, or raises."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from shiftgauge.data.digits import CLASSES
from shiftgauge.data.images import Images, Part
from shiftgauge.data.splits import Roles
from shiftgauge.measures.case import Case
from shiftgauge.measures.case_building import Cases, divide
from shiftgauge.measures.classifier import Classifier, copied, full_precision
from shiftgauge.measures.evaluate import Result, evaluate
from shiftgauge.measures.forward_pass import outputs
from shiftgauge.measures.registry import Family, Registry
from shiftgauge.models.architecture import Architecture
from shiftgauge.models.loading import Saved
from shiftgauge.models.networks import Network, initial
from shiftgauge.training import data, fast_path
from shiftgauge.training.recipe import Recipe
from shiftgauge.training.sweep import Task, interleave
from shiftgauge.training.trainer import Run
from shiftgauge.workflow.origins.trained import TOGETHER
from timing import digit_arrays

CPU = torch.device("cpu")
FAMILIES = {name: family for name, family in Registry().families.items() if family.on_device}
SHAPES = {
    "narrow digits": {"width": 8},
    "digits": {},
    "ResNet-18": {"name": "resnet18", "channels": 3, "image_size": 32},
    "ResNet-50": {"name": "resnet50", "channels": 3, "image_size": 224},
    "ViT": {"name": "test_vit", "channels": 3, "image_size": 32, "options": {"img_size": 32}},
}
# Batch sizes per source, at even steps through the paper's range, and the number of sources.
SWEEPS = {"digits": ([10, 17, 29, 49, 83, 140, 235, 395], 5), "ResNet-50": ([12, 29], 3)}
FEW = {"samples": 40, "steps": 10, "batch_size": 16, "bisections": 6, "folds": 1, "copies": 3}
FEWEST = FEW | {"samples": 3, "steps": 1, "bisections": 3, "passes": 1}
# These values are counts or the end of a search, so rounding can move them by a whole step.
COARSE = {"divergence", "divergence_plus", "theory", "rotation", "invariance", "sharpness"}


@cache
def digits_for(network: str, count: int, angle: int) -> Part:
    """Digits, enlarged and in three channels for the networks that take photographs."""
    (x, y), shape = digit_arrays(count, angle, seed=angle), Architecture(**SHAPES[network])
    pixels = np.arange(shape.image_size) * 28 // shape.image_size
    return Part(Images.of(x[:, :, pixels][..., pixels].repeat(shape.channels, 1)), y)


def untrained(network: str) -> Network:
    return initial(Architecture(classes=CLASSES, **SHAPES[network]), 0)


def new_run(network: str, recipe: Recipe, device: torch.device, sources: int = 1) -> Run:
    images = data.TrainingData([digits_for(network, 500, 0)] * sources, device)
    return Run(untrained(network), images, recipe, 0)


def trained(network: str, recipe: Recipe, device: torch.device) -> Run:
    run = new_run(network, recipe, device)
    while not run.done:
        run.step()
    run.wait()
    return run


def take_fast_path(fast: bool) -> None:
    fast_path.workload.steps = fast_path.REPAID_AFTER_STEPS * fast


@cache
def model_to_measure(network: str) -> Network:
    if network == "narrow digits":
        return trained(network, Recipe(steps=200, learning_rate=0.02, batch_size=32), CPU).network
    return untrained(network)  # its values mean nothing, but they take as long


@cache
def case_on(device: torch.device, network: str, count: int) -> Case:
    """As a study builds it, with `count` images in each role."""
    saved = Saved(copied(model_to_measure(network)), partial(untrained, network))
    model, roles = Classifier(saved, device), Roles.halves(*np.arange(2 * count).reshape(2, -1))
    source, target = ([(digits_for(network, 2 * count, angle), roles)] for angle in (0, 30))
    found = outputs(model, parts := divide(source, target, count, 0))
    case = Cases(parts, found["logits"].__getitem__, found["features"].__getitem__, True, 0)
    used = dict.fromkeys(FAMILIES["theory"].uses, 0.0)
    return replace(case.target(0), model=model, device=device, values=used)


def values_of(family: Family, case: Case, sizes: dict[str, int]) -> Result:
    take_fast_path(False)
    settings = {key: sizes[key] for key in family.defaults.keys() & sizes}
    return evaluate(family, family.resolved(settings), case)


def judged(difference: float, limit: float) -> str:
    if not difference <= limit:
        raise ValueError(f"it differs from the CPU by {difference:.2g}, over {limit}")
    return f"agrees, to {difference:.1g}"


class Work:
    def __init__(self, device: torch.device, tiny: bool) -> None:
        self.device, self.tiny = device, tiny
        self.paths = ["plain", "fast"] if device.type == "cuda" else ["plain"]

    def check_training(self, network: str, how: str, **settings: object) -> str:
        """The distance between the two devices' weights, as a share of how far they moved."""
        recipe = Recipe(steps=2 if self.tiny else 8, learning_rate=1e-3, batch_size=16, **settings)
        take_fast_path(how == "fast")
        share = 0 if how == "streamed" else data.SHARE_OF_GPU
        with full_precision(), patch.object(data, "SHARE_OF_GPU", share):
            here = trained(network, recipe, self.device)
        if how == "fast" and not here.fast_update:
            raise ValueError("the fast path could not be built")
        there = trained(network, recipe.model_copy(update={"precision": "float32"}), CPU)
        gpu, cpu, start = (
            torch.cat([weight.detach().cpu().flatten() for weight in each.parameters()])
            for each in (here.network, there.network, untrained(network))
        )
        limit = 0.5 if recipe.precision == "bfloat16" else 0.1  # unrelated steps give over 1
        return judged(float((gpu - cpu).norm() / (cpu - start).norm()), limit)

    def check_forward_pass(self) -> str:
        gpu, cpu = (case_on(on, "narrow digits", 200).target.logits for on in (self.device, CPU))
        return judged(np.abs(gpu - cpu).max(), 1e-3)

    def check_family(self, name: str, network: str = "narrow digits") -> str:
        """The largest relative difference among the family's measures."""
        sizes, count = FEWEST if self.tiny or network == "ViT" else FEW, 200
        gpu, cpu = (
            values_of(FAMILIES[name], case_on(on, network, count), sizes)
            for on in (self.device, CPU)
        )
        floor, limit = (1, 0.2) if name in COARSE else (1e-3, 0.02)
        differing = [key for key in cpu if gpu[key] != cpu[key]]
        if reasons := [v[key] for key in differing for v in (gpu, cpu) if isinstance(v[key], str)]:
            raise ValueError(f"it is missing on one device: {reasons[0]}")
        gaps = (abs(gpu[key] - cpu[key]) / max(abs(cpu[key]), floor) for key in differing)
        return judged(max(gaps, default=0), limit)

    def time_sweep(self, network: str, path: str) -> str:
        batches, sources = SWEEPS.get(network, ([2], 1))
        steps = 2 if self.tiny else 500 if network == "digits" else 60
        more = {"learning_rate": 1e-4, "precision": "bfloat16", "augment": network == "ResNet-50"}

        def seconds(steps: int) -> float:
            recipes = [Recipe(steps=steps, batch_size=size, **more) for size in batches]
            with tempfile.TemporaryDirectory() as folder:
                files = {steps: Path(folder, "last")}, Path(folder, "resume")
                start = time.perf_counter()
                tasks = (Task(new_run(network, r, self.device, sources), *files) for r in recipes)
                sum(interleave(tasks, TOGETHER if network == "digits" else 1))
                return time.perf_counter() - start

        take_fast_path(path == "fast")
        warming, step = seconds(3), seconds(steps) / steps / len(batches)
        if path == "fast" and fast_path.workload.failed:
            raise ValueError("the fast path could not be built")
        return f"{1000 * step:.2f} ms a step, after {warming:.0f} s of warming up"

    def time_family(self, name: str, network: str, count: int, settings: dict[str, int]) -> str:
        """For one model and one target, at its defaults apart from `settings`."""
        case, start = case_on(self.device, network, count), time.perf_counter()
        values_of(FAMILIES[name], case, FEWEST if self.tiny else settings)
        return f"{time.perf_counter() - start:.2f} s"

    def checks(self) -> dict[str, Callable[[], str]]:
        training = self.check_training
        resnet = {"augment": True, "batch_norm": "live", "optimizer": "sgd", "schedule": "cosine"}
        rows = {
            "Training, digits": partial(training, "narrow digits", "plain"),
            "Training, streamed": partial(training, "narrow digits", "streamed", optimizer="adamw"),
            "Training, ResNet-18": partial(training, "ResNet-18", "plain", **resnet),
            "Forward pass": self.check_forward_pass,
            **{name: partial(self.check_family, name) for name in FAMILIES},
            "fisher, through attention": partial(self.check_family, "fisher", "ViT"),
        }
        for optimizer in ("adam", "sgd") if "fast" in self.paths else ():
            settings = {"optimizer": optimizer, "schedule": "cosine", "precision": "bfloat16"}
            rows[f"Training, fast, {optimizer}"] = partial(training, "digits", "fast", **settings)
        return rows

    def timings(self) -> dict[str, Callable[[], str]]:
        rows: dict[str, Callable[[], str]] = {}
        sizes = {"narrow digits": 200} if self.tiny else {"digits": 2000, "ResNet-50": 300}
        for network, count in sizes.items():
            for path in self.paths:
                rows[f"Sweep: {network}, {path} path"] = partial(self.time_sweep, network, path)
            for name in FAMILIES:
                own = {"steps": 20} if (name, network) == ("projnorm", "ResNet-50") else {}
                row = f"Time of {name}: {network}, {count:,} images" + ", 20 steps" * bool(own)
                rows[row] = partial(self.time_family, name, network, count, own)
        return rows
