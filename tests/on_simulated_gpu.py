"""Everything that works on a GPU gives the CPU's result on a simulated one.

test_gpu.py runs this file in a process of its own.
"""

import copy
import math
import runpy
import sys
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

import shiftgauge
from cases import REGISTRY, SMALL, digit_case, digit_part, run_all, saved_network
from project import ROOT
from shiftgauge import device
from shiftgauge.data.splits import Roles
from shiftgauge.device import on_gpu_if_it_fits
from shiftgauge.errors import UserError
from shiftgauge.measures.case_building import divide
from shiftgauge.measures.classifier import Classifier
from shiftgauge.measures.evaluate import evaluate
from shiftgauge.measures.forward_pass import outputs
from shiftgauge.models import checkpoint, tensors
from shiftgauge.models.architecture import HEAD, Architecture
from shiftgauge.models.frozen import Encoded
from shiftgauge.models.networks import initial
from shiftgauge.training import data, fast_path
from shiftgauge.training.many_heads import ManyHeads
from shiftgauge.training.recipe import Recipe
from shiftgauge.training.sweep import Task
from shiftgauge.training.trainer import Run
from simulated_gpu import CPU, GPU, Graph, OnGpu, Simulation, card
from test_training import RESNET, colour_part, flat

FAMILIES = [family for family in REGISTRY.families.values() if family.on_device]
RECIPES = [
    Recipe(steps=5, learning_rate=0.001, batch_size=6, **more)
    for more in (
        {"augment": True, "schedule": "cosine"},
        {"optimizer": "sgd", "batch_norm": "live"},
        {"optimizer": "adamw", "weight_decay": 0.1, "warmup": 3},
    )
]
NO_DROPOUT = RESNET.model_copy(update={"dropout": 0.0})


@pytest.fixture(scope="module")
def on_cpu():
    return run_all(digit_case())


@pytest.fixture(autouse=True)
def simulation(on_cpu, monkeypatch):
    """By default the card is like Apple's: it has no float64, and no memory of its own."""
    card.__init__(has_float64=False)
    monkeypatch.setattr(fast_path, "workload", fast_path.Workload())
    with Simulation():
        yield


@pytest.fixture
def like_cuda(monkeypatch):
    card.has_float64 = True
    monkeypatch.setattr(device, "HAVE_FLOAT64", ("cpu", GPU.type))
    monkeypatch.setattr(data, "free_memory", lambda on: 10**9 * (on == GPU))
    stand_ins = {
        "stream": lambda stream: nullcontext(),
        "current_stream": Mock(),
        "CUDAGraph": Graph,
        "graph": Graph.recording,
        "set_sync_debug_mode": lambda mode: setattr(card, "may_wait", mode != "error"),
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: nn.Linear(3, 1)(x),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.gather(0, torch.tensor([0])),
        lambda x: x.uniform_(generator=torch.Generator()),
        lambda x: x.numpy(),
        lambda x: x.double(),
    ],
)
def test_the_simulation_refuses_what_a_gpu_does(mistake):
    with pytest.raises((RuntimeError, TypeError), match=r"CPU|cpu|float64|subclasses"):
        mistake(torch.ones(3, device=GPU))


def on_gpu(family, values):
    case = replace(digit_case(), model=Classifier(saved_network(), GPU), device=GPU, values=values)
    return case, lambda: evaluate(family, family.resolved(SMALL.get(family.name, {})), case)


@pytest.mark.parametrize("kind", ["mps", "cuda"])
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_every_family(family, kind, on_cpu, request):
    if kind == "cuda":
        request.getfixturevalue("like_cuda")
    _, compute = on_gpu(family, on_cpu)
    assert compute() == pytest.approx({name: on_cpu[name] for name in family.measures}, rel=1e-3)


@pytest.mark.parametrize("name", ["fisher", "jacobian", "sharpness", "mixup", "rotation"])
def test_a_family_that_runs_out_of_memory_works_in_smaller_chunks(name, on_cpu):
    case, compute = on_gpu(family := REGISTRY.family(name), on_cpu)
    card.largest_tensor = 250_000
    assert compute() == pytest.approx({name: on_cpu[name] for name in family.measures}, rel=1e-3)
    assert case.model.squeeze > 1


def test_too_little_memory_for_one_example_is_a_clear_error(on_cpu):
    _, compute = on_gpu(REGISTRY.family("jacobian"), on_cpu)
    card.largest_tensor = 1000
    with pytest.raises(UserError, match="larger GPU"):
        compute()


@pytest.mark.parametrize("memory", [math.inf, 250_000])
def test_the_forward_pass(memory):
    split = digit_part()[:80], Roles.halves(np.arange(40), np.arange(40, 80))
    parts, card.largest_tensor = divide([split], [split], samples=30, seed=0), memory
    found = [outputs(Classifier(saved_network(), on), parts) for on in (CPU, GPU)]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def new_run(recipe, on, architecture=NO_DROPOUT):
    return Run(initial(architecture, 0), data.TrainingData([colour_part()], on), recipe, 0)


def assert_trains_as_on_the_cpu(run):
    reference = new_run(run.recipe, CPU, run.network.architecture)
    start = copy.deepcopy(reference.network.state_dict())
    for each in (run, reference):
        while not each.done:
            each.step()
    for name, expected in reference.network.state_dict().items():
        found = run.network.state_dict()[name]
        assert isinstance(found, OnGpu)
        missed, moved = ((expected - other).double().norm() for other in (found.cpu(), start[name]))
        assert missed <= 0.02 * moved + 1e-7, name


@pytest.mark.parametrize("recipe", RECIPES)
def test_plain_training_streams_what_does_not_fit(recipe, like_cuda, monkeypatch):
    assert_trains_as_on_the_cpu(resident := new_run(recipe, GPU, RESNET))
    monkeypatch.setattr(data, "free_memory", lambda on: colour_part().images.read().nbytes)
    assert_trains_as_on_the_cpu(streamed := new_run(recipe, GPU, RESNET))
    assert isinstance(resident.data.resident, OnGpu) and streamed.data.resident is None


def test_training_that_runs_out_of_memory_accumulates_chunks():
    recipe = Recipe(steps=3, learning_rate=0.001, batch_size=160)
    run, live = (new_run(recipe.model_copy(update=u), GPU) for u in ({}, {"batch_norm": "live"}))
    card.largest_tensor = 1_500_000
    assert_trains_as_on_the_cpu(run)
    assert run.chunk < 160
    with pytest.raises(UserError, match="Lower `batch_size`"):
        live.step()


def cuda_run(recipe, steps_ahead):
    fast_path.workload.expect(steps_ahead)
    run = new_run(recipe, GPU)
    run.stream = Mock()
    return run


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_long_shard_replays_a_graph(recipe, resident, like_cuda, monkeypatch):
    monkeypatch.setattr(fast_path, "compiled", lambda loss: loss)
    monkeypatch.setattr(data, "SHARE_OF_GPU", 0.25 * resident)
    assert_trains_as_on_the_cpu(run := cuda_run(recipe, 25 * 5000))
    assert run.fast_update


def test_a_short_shard_builds_nothing(like_cuda, monkeypatch):
    monkeypatch.setattr(fast_path, "compiled", compiled := Mock())
    assert_trains_as_on_the_cpu(cuda_run(RECIPES[0], 12 * 700))
    compiled.assert_not_called()


def no_compiler(loss, *batch):
    """It fails late, when BatchNorm's statistics and the gradients have already changed."""
    loss(*batch).backward()
    raise RuntimeError("Failed to find C compiler.")


def waiting(loss, *batch):
    (value := loss(*batch)).item()
    return value


@pytest.mark.parametrize(("broken", "cause"), [(no_compiler, "C compiler"), (waiting, "waits")])
def test_a_failed_build_leaves_no_trace_and_is_not_tried_again(
    broken, cause, like_cuda, monkeypatch, capsys
):
    monkeypatch.setattr(fast_path, "compiled", lambda loss: lambda *batch: broken(loss, *batch))
    for recipe in RECIPES[:2][::-1]:
        assert_trains_as_on_the_cpu(run := cuda_run(recipe, 25 * 5000))
        assert run.fast_update is None
    assert capsys.readouterr().err.count(cause) == 1


def test_saving_and_resuming(tmp_path):
    def task():
        return Task(new_run(RECIPES[0], GPU), {5: tmp_path / "last"}, tmp_path / "resume", 0)

    list(zip(range(3), task().steps(), strict=False))
    list((resumed := task()).steps())
    list(Task(whole := new_run(RECIPES[0], CPU), {5: tmp_path / "cpu"}, tmp_path / "no").steps())
    assert resumed.run.steps_here == 3
    saved = checkpoint.load(tmp_path / "last")[0]
    torch.testing.assert_close(flat(saved), flat(whole.network), atol=1e-4, rtol=0)


def test_an_encoder_and_its_heads(tmp_path):
    part, found = colour_part(), []
    tensors.write(tmp_path / "weights", initial(RESNET, 0).backbone.state_dict(), {})
    for on in (CPU, GPU):
        x = Encoded(part.images.read(), RESNET, tmp_path / "weights", on, False)[np.arange(20)]
        head = Architecture(
            name=HEAD, channels=x.shape[1], hidden=[4], dropout=0.2, classes=["a", "b"]
        )
        networks = [initial(head, seed) for seed in range(2)]
        ManyHeads(networks, RECIPES[:1] * 2, [(x, part.labels)], 0, on).train_until(5)
        found.append([x, *map(flat, networks)])
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_an_encoder_that_runs_out_of_memory_works_in_smaller_batches(tmp_path):
    images = np.tile(colour_part().images.read(), (8, 1, 1, 1))[:128]
    tensors.write(tmp_path / "weights", initial(RESNET, 0).backbone.state_dict(), {})
    on_cpu, on_gpu = (Encoded(images, RESNET, tmp_path / "weights", on, False) for on in (CPU, GPU))
    card.largest_tensor = images.size * 2  # half of them in float32
    rows = np.arange(128)
    np.testing.assert_allclose(on_gpu[rows], on_cpu[rows], atol=1e-4, rtol=1e-4)
    assert on_gpu.at_once < 128


def test_heads_whose_features_do_not_fit_are_trained_on_the_cpu():
    x, y = np.random.default_rng(0).random((500, 8, 1, 1), np.float32), np.arange(500) % 2

    def train(on):
        network = initial(Architecture(name=HEAD, channels=8, classes=["a", "b"]), 0)
        ManyHeads([network], RECIPES[:1], [(x, y)], 0, on).train_until(5)
        return on, flat(network).tolist()

    assert on_gpu_if_it_fits(train, GPU)[0] == GPU
    card.largest_tensor = x.nbytes // 2
    assert on_gpu_if_it_fits(train, GPU) == train(CPU)


@pytest.mark.parametrize("memory", [math.inf, 500_000])
def test_a_users_module_that_lies_on_the_gpu_and_float64_inputs(memory):
    source, target = digit_part()[1000:1060], digit_part(30)[1100:1160]
    given = (source.images.read() / 255, source.labels), target.images.read() / 255
    found, card.largest_tensor = [], memory
    for on in (CPU, GPU):
        module = nn.Sequential(saved_network().network).to(on)
        values = shiftgauge.measure(module, *given, "atc,mmd,jacobian,path_norm", settings=SMALL)
        assert values.reasons.keys() <= {"path_norm"}
        values["estimate"] = shiftgauge.estimate(module, *given, reference=None).estimated_error
        found.append(dict(values))
    assert found[1] == pytest.approx(found[0], rel=0.01, abs=1e-4, nan_ok=True)


def test_the_gpu_benchmark(like_cuda, monkeypatch, tmp_path):
    table = tmp_path / "gpu.md"
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(
        sys, "argv", ["gpu.py", "--device", GPU.type, "--tiny", "--out", str(table)]
    )
    monkeypatch.setitem(sys.modules, "snakemake", None)
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "benchmarks/gpu.py"), run_name="__main__")
    assert all(f"| {family.name}" in table.read_text() for family in FAMILIES)
