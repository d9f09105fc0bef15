"""Time shiftgauge beside a peer, from a checkout whose path you give and whose imports you provide.

Both sides get every core and the same work. Imports and one-off data preparation are not timed.
"""

import argparse
import copy
import json
import multiprocessing
import os
import signal
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from shiftgauge import measure
from shiftgauge.allocator import keep_freed_memory
from shiftgauge.analysis.published import FAMILIES
from shiftgauge.data.datasets import Dataset, Environment
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.images import Images, Part
from shiftgauge.device import set_up
from shiftgauge.measures.case import Case, Labelled, Sample
from shiftgauge.measures.classifier import Classifier
from shiftgauge.measures.families import projnorm
from shiftgauge.measures.registry import Registry
from shiftgauge.models.architecture import Architecture
from shiftgauge.models.loading import Saved
from shiftgauge.models.networks import initial
from shiftgauge.training.recipe import Recipe
from shiftgauge.training.sweep import Task, interleave
from shiftgauge.training.trainer import Run, TrainingData
from shiftgauge.workflow.bundle import read_config
from shiftgauge.workflow.planner import make_plan
from timing import best, digit_arrays

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
JOBS = 1 if DEVICE == "cuda" else os.cpu_count() or 1  # as the workflow would run
if DEVICE == "cpu":  # the peers assume a GPU
    torch.Tensor.cuda = torch.nn.Module.cuda = lambda self, *_, **__: self


def compare(name: str, theirs: float, ours: float) -> None:
    print(
        f"{name:44} theirs {theirs:8.2f} s   ours {ours:7.2f} s   {theirs / ours:6.1f}×", flush=True
    )


def our_job(dataset: Dataset, network: str, recipes: list[Recipe], together: Any) -> float:
    import tempfile

    import torch._dynamo  # noqa: F401

    device, parts = set_up(DEVICE, 1), []
    for name in dataset.names()[1:]:
        images, labels, classes = Environment(name=name, dataset=dataset, size=224).open(Hashes())
        parts.append(Part(Images.of(pixels := images[np.arange(len(labels))]), labels))
    shape = {"channels": pixels.shape[1], "image_size": pixels.shape[2]}
    architecture = Architecture(name=network, classes=classes, **shape)
    initial(architecture, 0)
    together.wait()
    with tempfile.TemporaryDirectory() as folder:
        start, data = time.perf_counter(), TrainingData(parts, device)
        tasks = (
            Task(
                Run(initial(architecture, 0), data, r, 0),
                {r.steps: Path(folder, str(i))},
                Path(folder, "resume"),
            )
            for i, r in enumerate(recipes)
        )
        sum(interleave(tasks, 4 if DEVICE == "cuda" and network == "digits" else 1))
        return time.perf_counter() - start


def training(args: argparse.Namespace) -> None:
    """`--models` of the study's drawn recipes, each trained once per job by both sides."""
    from domainbed import algorithms, datasets, hparams_registry
    from domainbed.lib.fast_data_loader import InfiniteDataLoader

    overrides = [f"study={args.study}", f"data_dir={args.data_dir}", f"steps={args.steps}"]
    plan = make_plan(read_config([], [*overrides, "splits=1", "network={weights: random}"]))
    (planned,), shard = plan.studies.values(), next(iter(plan.shards.values()))
    recipes, name = [model.recipe for model in shard.models[: args.models]], planned.study.dataset
    print("batch sizes", [recipe.batch_size for recipe in recipes])
    hparams = hparams_registry.default_hparams("ERM", name) | {
        "freeze_bn": True,
        "resnet50_augmix": False,
    }
    import torchvision

    torchvision.models.resnet50 = lambda build=torchvision.models.resnet50, **_: (
        build()
    )  # no download
    data, theirs = getattr(datasets, name)(str(args.data_dir), [0], hparams), 0.0
    for recipe in recipes * JOBS:
        workers = min(data.N_WORKERS, JOBS) if DEVICE == "cpu" else data.N_WORKERS
        batches = zip(
            *(InfiniteDataLoader(e, None, recipe.batch_size, workers) for e in list(data)[1:]),
            strict=True,
        )
        start = time.perf_counter()
        erm = algorithms.ERM(data.input_shape, data.num_classes, len(data) - 1, hparams).to(DEVICE)
        for _ in range(recipe.steps):
            erm.update([(x.to(DEVICE), y.to(DEVICE)) for x, y in next(batches)])
        theirs += time.perf_counter() - start
        del batches
    spawn = multiprocessing.get_context("spawn")
    for precision in args.precision:
        chosen = [recipe.model_copy(update={"precision": precision}) for recipe in recipes]
        with spawn.Manager() as manager, ProcessPoolExecutor(JOBS, spawn) as pool:
            work = planned.dataset, planned.architecture.name, chosen, manager.Barrier(JOBS)
            ours = max(job.result() for job in [pool.submit(our_job, *work) for _ in range(JOBS)])
        compare(f"{args.study}, {precision}", theirs, ours)


THEIR_PREFIXES = {
    "sharp": "sharpness",
    "entropy": "entropy",
    "path": "path_norm",
    "mixup": "mixup",
    "jacobian": "jacobian",
    "fisher": "fisher",
    "c2st": "divergence",
    "hdh": "divergence",
    "v_plus": "divergence_plus",
    "mmd": "mmd",
}


def measures(args: argparse.Namespace) -> None:
    """The paper's measures of one DomainBed digit model, `--samples` images a side."""
    from domainbed.algorithms import ERM
    from domainbed_measures.measures.registry import MeasureRegistry
    from domainbed_measures.utils import DeterministicFastDataLoader

    source, target = digit_arrays(args.samples, 30, 0), digit_arrays(args.samples, 0, 1)
    saved, theirs, cut = torch.load(args.model, weights_only=True), Counter(), []
    erm = ERM(saved["model_input_shape"], saved["model_num_classes"], 5, saved["model_hparams"])
    erm.load_state_dict(saved["model_dict"])

    def stop(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # their sharpness clones through memory
    listed = args.peer[0] / "domainbed_measures/scratch/measure_list_neurips.json"
    for name in json.loads(listed.read_text()):
        index = [torch.arange(args.samples)] * MeasureRegistry._KWARGS[name]["data_args"][
            "include_index"
        ]
        sets = (
            TensorDataset(torch.tensor(x) / 255, torch.tensor(y), *index)
            for x, y in (source, target)
        )
        loaders = [[DeterministicFastDataLoader(each, 64, 0)] for each in sets]
        options = MeasureRegistry._KWARGS[name]["measure_args"] | {"device": DEVICE}
        start = time.perf_counter()
        signal.alarm(args.limit)
        try:
            MeasureRegistry()[name](copy.deepcopy(erm), *loaders, 10, **options).compute()
        except TimeoutError:
            cut.append(name)
        signal.alarm(0)
        family = next(ours for prefix, ours in THEIR_PREFIXES.items() if name.startswith(prefix))
        theirs[family] += time.perf_counter() - start
    print(f"Stopped after {args.limit} s, so their times are lower bounds:", cut)
    keep_freed_memory()

    def ours(*families: str) -> float:
        names = [name for family in families for name in Registry().family(family).measures]
        return best(lambda: measure(args.model, source, target[0], names), 1)

    ours("divergence")  # imports
    for family, seconds in theirs.most_common():
        compare(family, seconds, ours(family))
    compare("all", theirs.total(), ours(*FAMILIES))


def projection_norm(args: argparse.Namespace) -> None:
    """ResNet-18 at 224 px on 10 sets. Each image is seen about 6 times, as in 500 steps of 128."""
    import torchvision
    from projnorm import ProjNorm

    size = max(args.batch, args.steps * args.batch * 10_000 // 64_000)
    sets, labels = (
        torch.randint(256, (11, size, 3, 224, 224), dtype=torch.uint8),
        torch.arange(size) % 10,
    )
    loaders = [
        DataLoader(TensorDataset(x / 255, labels), args.batch, True, drop_last=True) for x in sets
    ]
    resnet = torchvision.models.resnet18(num_classes=10).to(DEVICE)

    def theirs() -> None:
        peer = ProjNorm(resnet.eval())
        peer.update_ref_model(loaders[0], copy.deepcopy(resnet), 1e-3, args.steps)
        for loader in loaders[1:]:
            peer.update_pseudo_model(loader, copy.deepcopy(resnet), 1e-3, args.steps)
            peer.compute_projnorm(peer.reference_model, peer.pseudo_model)

    architecture = Architecture(name="resnet18", channels=3, image_size=224, classes=[""] * 10)
    model = Classifier(
        Saved(initial(architecture, 0), lambda: initial(architecture, 0), True),
        torch.device(DEVICE),
    )

    def ours(bfloat16: bool) -> None:
        y = labels.numpy()
        source = Labelled(
            np.zeros((size, 10)), images=Images.of(sets[0].numpy()), labels=y, environments=0 * y
        )
        for images in (Images.of(x.numpy()) for x in sets[1:]):
            target = Sample(
                torch.cat([model(x) for x in model.batches(images)]).cpu().numpy(), images=images
            )
            settings = {
                "steps": args.steps,
                "batch_size": args.batch,
                "scratch_learning_rate": 1e-3,
            }
            projnorm.compute(
                Case(source, source, target, model=model), bfloat16=bfloat16, **settings
            )

    seconds = best(theirs, 1)
    keep_freed_memory()
    for precision in args.precision:
        compare(
            f"ProjNorm, {precision}", seconds, best(lambda p=precision: ours(p == "bfloat16"), 1)
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (training, measures, projection_norm)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("peer", type=Path, nargs="+", help="the checkout, then any that it imports")
    parser.add_argument("--study", default="rotated-mnist", choices=["rotated-mnist", "pacs"])
    parser.add_argument("--data-dir", type=Path, default="data")
    parser.add_argument("--precision", nargs="+", default=["bfloat16", "float32"])
    parser.add_argument("--model", type=Path, help="DomainBed's model.pkl, for measures")
    for option, default in {
        "models": 6,
        "steps": 5,
        "batch": 16,
        "samples": 75,
        "limit": 120,
    }.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    arguments = parser.parse_args()
    sys.path[:0] = map(str, arguments.peer)
    parts[arguments.part](arguments)
