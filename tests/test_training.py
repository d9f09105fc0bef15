"""The trainer against a plain loop, and its checkpoints."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as V

from cases import ARCHITECTURE, CPU, digit_part, train
from shiftgauge.data import augment
from shiftgauge.data.images import Images, Part
from shiftgauge.device import claim_gpu
from shiftgauge.errors import UserError
from shiftgauge.models import checkpoint, loading, tensors
from shiftgauge.models.architecture import Architecture
from shiftgauge.models.networks import Network, initial, place
from shiftgauge.training import fast_path, trainer
from shiftgauge.training.data import TrainingData
from shiftgauge.training.recipe import Recipe
from shiftgauge.training.sweep import Task, interleave
from shiftgauge.training.trainer import Run
from shiftgauge.versions import TRAINING_VERSION

RESNET = Architecture(
    name="test_resnet", channels=3, image_size=32, classes=["a", "b"], dropout=0.3
)


def colour_part():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 3, 32, 32), np.uint8)
    return Part(Images.of(pixels), np.arange(20) % 2)


def flat(network):
    return torch.cat([t.flatten().double().cpu() for t in network.state_dict().values()])


def test_the_digit_network_has_the_papers_layers():
    network = Network(Architecture(classes=list("0123456789")))
    convolutions = 1 * 64 * 9 + 64 * 128 * 9 + 2 * 128 * 128 * 9
    assert sum(p.numel() for p in network.parameters()) == convolutions + 3 * (64 + 3 * 128) + 1290


@pytest.mark.parametrize("options", [{}, {"name": "test_resnet", "channels": 3}])
def test_placing_a_network_changes_neither_its_outputs_nor_its_gradients(options):
    architecture = Architecture(classes=["a", "b"], **options)
    x = torch.rand(2, architecture.channels, 28, 28, generator=torch.Generator().manual_seed(0))
    exact, placed = initial(architecture, 0).double(), place(initial(architecture, 0), CPU)
    found = []
    for network, inputs in ((exact, x.double()), (placed, x)):
        (logits := network.eval()(inputs)).square().sum().backward()
        found.append(
            torch.cat([t.flatten() for t in (logits, *(w.grad for w in network.parameters()))])
        )
    assert (found[0] - found[1]).norm() < 1e-4 * found[0].norm()


def test_a_short_run_is_pinned_to_the_training_version():
    """If this fails, the same recipe now trains other weights: raise TRAINING_VERSION."""
    digits = train(Recipe(steps=8, learning_rate=0.01, batch_size=16, weight_decay=0.01))
    recipe = Recipe(
        steps=3, learning_rate=0.1, batch_size=4, augment=True, optimizer="sgd", schedule="cosine"
    )
    moved = [
        (flat(digits) - flat(initial(ARCHITECTURE, 0))).norm().item(),
        (flat(train(recipe, RESNET, colour_part())) - flat(initial(RESNET, 0))).norm().item(),
    ]
    # Adam magnifies rounding: the digits' memory layout alone moves their figure by 0.1%.
    expected = [pytest.approx(2.46776, rel=3e-3), pytest.approx(0.105234, rel=1e-3)]
    assert (TRAINING_VERSION, moved) == (1, expected)


def test_steps_match_plain_adam_in_float64():
    parts = [digit_part()[:50], digit_part(30)[50:80]]
    recipe = Recipe(steps=4, learning_rate=0.001, batch_size=70, weight_decay=0.1)  # several chunks
    run = Run(initial(ARCHITECTURE, 0), TrainingData(parts, CPU), recipe, 0)
    plain = initial(ARCHITECTURE, 0).double()
    optimizer = torch.optim.Adam(plain.parameters(), 0.001, weight_decay=0.1)
    x = torch.tensor(np.concatenate([part.images.read() for part in parts]) / 255)
    y = torch.tensor(np.concatenate([part.labels for part in parts]))
    while not run.done:
        run.step()
        assert (run.rows < 50).sum() == 70 == (run.rows >= 50).sum()
        optimizer.zero_grad()
        F.cross_entropy(plain(x[run.rows]), y[run.rows]).backward()
        optimizer.step()
    moved = flat(plain) - flat(initial(ARCHITECTURE, 0))
    assert (flat(run.network) - flat(plain)).norm() < 0.01 * moved.norm()


@pytest.mark.parametrize(
    ("schedule", "warmup", "shares"),
    [
        ("constant", 0, [1, 1, 1, 1, 1]),
        ("constant", 4, [0.25, 0.5, 0.75, 1, 1]),
        ("cosine", 2, [0.5, 1, 1, 0.75, 0.25]),
        ("cosine", 5, [0.2, 0.4, 0.6, 0.8, 1]),
        ("cosine", 10, [0.1, 0.2, 0.3, 0.4, 0.5]),
    ],
)
def test_adamw_and_warm_up_match_plain_torch_in_float64(schedule, warmup, shares):
    part = digit_part()[:50]
    recipe = Recipe(
        steps=5,
        learning_rate=0.001,
        batch_size=16,
        weight_decay=2,
        optimizer="adamw",
        schedule=schedule,
        warmup=warmup,
    )
    run = Run(initial(ARCHITECTURE, 0), TrainingData([part], CPU), recipe, 0)
    plain = initial(ARCHITECTURE, 0).double()
    optimizer = torch.optim.AdamW(plain.parameters(), 0.001, weight_decay=2)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: [*shares, 0][step])
    x, y = torch.tensor(part.images.read() / 255), torch.tensor(part.labels)
    while not run.done:
        run.step()
        assert run.rate.item() == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.zero_grad()
        F.cross_entropy(plain(x[run.rows]), y[run.rows]).backward()
        optimizer.step()
        scheduler.step()
    moved = flat(plain) - flat(initial(ARCHITECTURE, 0))
    assert (flat(run.network) - flat(plain)).norm() < 0.01 * moved.norm()


def test_a_warm_up_enters_a_recipes_identity_only_when_there_is_one():
    given = {"steps": 5, "learning_rate": 0.1, "batch_size": 4}
    assert Recipe(**given, warmup=0).identity() == given
    assert Recipe(**given, warmup=2).identity() == given | {"warmup": 2}


@pytest.mark.parametrize("mode", ["frozen", "live"])
def test_batch_norm_statistics_move_only_when_live(mode):
    network = train(
        Recipe(steps=2, learning_rate=0.01, batch_size=4, batch_norm=mode), RESNET, colour_part()
    )
    assert network.backbone.bn1.running_mean.any() == (mode == "live")


def task(folder, seed=0, steps=(7,), **more):
    recipe = Recipe(
        steps=7, learning_rate=0.01, batch_size=4, augment=True, schedule="cosine", **more
    )
    run = Run(initial(RESNET, seed), TrainingData([colour_part()], CPU), recipe, seed)
    return Task(
        run, {step: folder / f"{seed}-{step}" for step in steps}, folder / f"resume-{seed}", 0
    )


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"optimizer": "sgd", "batch_norm": "live"},
        {"optimizer": "adamw", "weight_decay": 0.1, "warmup": 5},
    ],
)
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, more):
    list(task(tmp_path / "whole", **more).steps())
    for _ in zip(range(4), task(tmp_path / "cut", **more).steps(), strict=False):
        pass
    resumed = task(tmp_path / "cut", **more)
    list(resumed.steps())
    assert resumed.run.steps_here == 4
    assert (
        len({tensors.describe(tmp_path / name / "0-7")["checksum"] for name in ("whole", "cut")})
        == 1
    )


@pytest.mark.parametrize(
    ("optimizer", "names"),
    [("adam", ["exp_avg", "exp_avg_sq", "step"]), ("sgd", ["momentum_buffer"])],
)
def test_resume_files_keep_their_names(tmp_path, optimizer, names):
    """If this fails, runs that an earlier version began cannot continue."""
    run = task(tmp_path, optimizer=optimizer).run
    count = len(list(run.network.parameters()))
    expected = {f"{index}/{name}" for index in range(count) for name in names}
    expected |= {f"network/{name}" for name in run.network.state_dict()}
    assert run.state().keys() == expected | {"run/steps"}


def test_interleaving_and_intermediate_checkpoints_change_no_weights(tmp_path):
    list(interleave((task(tmp_path / "a", seed) for seed in range(3)), 1))
    list(interleave((task(tmp_path / "b", seed, (2, 7)) for seed in range(3)), 2))
    sums = [[tensors.describe(tmp_path / f / f"{s}-7")["checksum"] for s in range(3)] for f in "ab"]
    assert sums[0] == sums[1] and len(set(sums[0])) == 3
    saved = loading.load(tmp_path / "b/1-2")
    assert torch.equal(flat(saved.initial()), flat(initial(RESNET, 1)))


def test_a_stored_checkpoint_of_format_1_still_opens_and_classifies():
    saved, part = (
        loading.load(Path(__file__).parent / "stored/format-1.safetensors"),
        digit_part(45),
    )
    predicted = saved.network(torch.tensor(part.images.read()) / 255).argmax(1).numpy()
    assert np.mean(predicted == part.labels) > 0.85
    assert flat(saved.initial()).shape == flat(saved.network).shape


def test_a_checkpoint_from_a_newer_version_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tensors, "FORMAT_VERSION", 2)
        checkpoint.save(tmp_path / "new", initial(ARCHITECTURE, 0), 0, {})
    with pytest.raises(UserError, match="newer shiftgauge"):
        checkpoint.load(tmp_path / "new")


def test_colour_jitter_matches_torchvision_in_each_images_own_order():
    torch.manual_seed(0)
    x, changes, order = (
        torch.rand(24, 3, 6, 6),
        0.6 * torch.rand(24, 4) - 0.3,
        torch.rand(24, 4).argsort(1),
    )
    steps = V.adjust_brightness, V.adjust_contrast, V.adjust_saturation, V.adjust_hue
    for image, found, change, own in zip(
        x, augment.jitter(x, changes, order), changes, order, strict=True
    ):
        for kind in own.tolist():
            image = steps[kind](image, change[kind].item() + (kind != 3))
        torch.testing.assert_close(found, image, atol=1e-4, rtol=0)


def test_crops_flips_and_greying_have_the_stated_distributions():
    torch.manual_seed(0)
    ramp = (torch.arange(40) + 0.5) / 40
    x = torch.stack(
        [ramp.expand(40, 40), ramp[:, None].expand(40, 40), torch.zeros(40, 40)]
    ).expand(2000, -1, -1, -1)
    draws = torch.rand(2000, augment.DRAWS)
    draws[:, 5:9] = 0.5  # no jitter
    out = augment.augment(x, draws)
    grey = (out[:, 0] == out[:, 2]).flatten(1).all(1)
    width, height = (
        2 * (out[~grey, 0, 20, 30] - out[~grey, 0, 20, 10]),
        2 * (out[~grey, 1, 30, 20] - out[~grey, 1, 10, 20]),
    )
    area, ratio = width.abs() * height, width.abs() / height
    assert grey.float().mean() == pytest.approx(0.1, abs=0.02)
    assert (width < 0).float().mean() == pytest.approx(0.5, abs=0.04)
    assert area.quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx(
        [0.7, 0.85, 1], abs=0.01
    )
    assert 0.749 < ratio.min() < 0.8 and 1.25 < ratio.max() < 1.334 and height.max() < 1.001


def test_the_gpus_step_compiles_whole_and_once_for_all_models_and_batch_sizes(monkeypatch):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    compiled = torch.compile(trainer._loss, backend=backend, fullgraph=True)
    monkeypatch.setattr(torch, "compile", lambda function: compiled)
    loss = fast_path.compiled.__wrapped__(trainer._loss)
    for seed, batch in enumerate((5, 9)):
        recipe = Recipe(
            steps=1, learning_rate=0.01, batch_size=batch, augment=True, optimizer="sgd"
        )
        run = Run(initial(RESNET, seed), TrainingData([colour_part()], CPU), recipe, seed)
        run.fast_update = partial(run._update, loss)
        run.step()
        torch.testing.assert_close(
            flat(run.network), flat(train(recipe, RESNET, colour_part(), seed))
        )
    assert len(graphs) == 1


def test_jobs_spread_over_gpus(tmp_path):
    assert [claim_gpu(3, tmp_path) for _ in range(5)] == [0, 1, 2, 0, 1]
