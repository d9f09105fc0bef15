"""`measure` and `estimate`, from Python and from the command line."""

import copy
import json
import re
import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from cases import ARCHITECTURE, REGISTRY, SMALL, digit_part, saved_network, train
from project import ROOT, write_images
from shiftgauge import UserError, cli, estimate, measure
from shiftgauge.api.runners.reservoir import Reservoir
from shiftgauge.data.images import Images, Part
from shiftgauge.models import checkpoint
from shiftgauge.models.architecture import Architecture
from shiftgauge.models.networks import initial
from shiftgauge.training.recipe import Recipe

NAMES = "source_error,entropy_target,jacobian,mmd_gaussian,mixup"


@pytest.fixture
def toy():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(), nn.Linear(8, 3)
    )
    x = torch.randn(150, 5)
    with torch.no_grad():
        y = (copy.deepcopy(model).eval()(x) + 0.1 * torch.randn(150, 3)).argmax(1)
    return model, x, y, torch.randn(90, 5) / 2


class Then(nn.Module):
    def __init__(self, model, change):
        super().__init__()
        self.model, self.change = model, change

    def forward(self, x):
        return self.change(self.model(x))


class Stream(IterableDataset):
    def __init__(self, *columns):
        self.columns = columns

    def __iter__(self):
        return zip(*self.columns, strict=True)


def numbers(found):
    return found.source_error, found.estimated_error, found.low, found.high


def test_every_form_of_data_gives_the_same_values_and_the_model_is_untouched(toy):
    model, x, y, t = toy
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    expected = measure(model, (x, y), t, NAMES, samples=50)
    assert torch.equal(torch.get_rng_state(), random_state)
    for source, target in (
        (TensorDataset(x, y), TensorDataset(t, torch.full((90,), -7))),
        (DataLoader(TensorDataset(x, y), 7), DataLoader(t, 11)),
        ((x.double().numpy(), y.float().numpy()[:, None]), t.numpy()),
        (Stream(x, y), Stream(t)),
        ([{"pixel_values": x, "labels": nn.functional.one_hot(y)}], t.split(40)),
    ):
        assert measure(model, source, target, NAMES, samples=50) == pytest.approx(
            expected, rel=1e-4
        )
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training and all(p.requires_grad and p.grad is None for p in model.parameters())
    assert expected["source_error"] == pytest.approx(
        (model.eval()(x).argmax(1) != y).double().mean()
    )


def test_the_default_is_every_measure_that_one_model_allows(toy):
    model, x, y, t = toy
    with torch.inference_mode():
        found = measure(model, (x, y), t, settings=SMALL)
    assert len(found) == len(REGISTRY.measures) - 9
    assert set(found.reasons) == {"projnorm", "rotation", "invariance"} and np.isnan(
        found["rotation"]
    )
    assert "pool" in measure(model, (x, y), t, "aline").reasons["aline"]


@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_efficientnet"])
def test_other_timm_networks_train_and_take_every_measure(tmp_path, name):
    options = {"img_size": 32} if name == "test_vit" else {}
    shape = {"channels": 3, "image_size": 32, "classes": ["a", "b", "c"]}
    x, y = (
        np.random.default_rng(0).integers(256, size=(2, 12, 3, 32, 32), dtype=np.uint8),
        np.arange(12) % 3,
    )
    recipe = Recipe(steps=2, learning_rate=1e-3, batch_size=4, augment=True)
    network = train(
        recipe, Architecture(name=name, options=options, **shape), Part(Images.of(x[0]), y)
    )
    checkpoint.save(tmp_path / "model", network, 0, {"recipe": recipe.model_dump()})
    found = measure(tmp_path / "model", (x[0], y), x[1], settings=SMALL)
    assert found.reasons.keys() <= {"dispersion", "path_norm", "sharpness"}


def test_features_are_the_last_linear_input_unless_named(toy):
    model, x, y, t = toy
    default, same, other = (
        measure(model, (x, y), t, "mmd", features=name) for name in (None, "2", "0")
    )
    assert default == same != other
    with pytest.raises(UserError, match="Unknown layer"):
        measure(model, (x, y), t, "mmd", features="head")
    no_linear = nn.Sequential(nn.Unflatten(1, (1, 5)), nn.Conv1d(1, 3, 5), nn.Flatten())
    assert measure(no_linear, (x, y), t, "frechet,atc").reasons.keys() == {"frechet"}


def test_the_reservoir_is_uniform_over_a_sorted_stream():
    reservoir = Reservoir(500, 0)
    for rows in np.arange(5000).reshape(50, 100):
        reservoir.add(100, {"rows": rows})
    order, columns = reservoir.finish(reservoir.seen)
    kept = columns["rows"]
    assert np.array_equal(order[:500], kept) and np.array_equal(np.sort(order), np.arange(5000))
    assert np.histogram(kept, 5)[0] == pytest.approx([100] * 5, abs=30)


@pytest.mark.parametrize(
    "change",
    [
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1),
        lambda z: (z, None),
        lambda z: {"logits": z},
    ],
)
def test_probabilities_tuples_and_dicts_give_the_same_answer(toy, change):
    model, x, y, t = toy
    assert numbers(estimate(Then(model, change), (x, y), t)) == pytest.approx(
        numbers(estimate(model, (x, y), t)), abs=1e-5
    )
    assert measure(Then(model, change), (x, y), t, NAMES) == pytest.approx(
        measure(model, (x, y), t, NAMES), rel=1e-3
    )


def test_saved_logits_or_probabilities_give_the_models_answer(toy, tmp_path, capsys):
    model, x, y, t = toy
    expected, z, target = estimate(model, (x, y), t), model.eval()(x).detach(), model(t).detach()
    assert numbers(estimate(None, (z.softmax(1), y), target.softmax(1))) == pytest.approx(
        numbers(expected), abs=1e-5
    )
    np.savez(tmp_path / "s.npz", logits=z, labels=y)
    np.savez_compressed(tmp_path / "t.npz", logits=target)
    assert (
        cli.main(["estimate", f"--source={tmp_path}/s.npz", f"--target={tmp_path}/t.npz", "--json"])
        == 0
    )
    (found,) = json.loads(capsys.readouterr().out)
    assert list(found)[:5] == ["model", "source_error", "estimated_error", "low", "high"]
    assert list(found.values())[1:5] == pytest.approx(numbers(expected), abs=1e-5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m, x, y, t: (m, (x, y), t[:, :4]), r"inputs of shape \(4,\)"),
        (lambda m, x, y, t: (m, (x, y), t.to(torch.uint8)), "uint8 inputs"),
        (lambda m, x, y, t: (m, (x, y + 1), t), "classes are 0 to 2"),
        (lambda m, x, y, t: (m, (x, y + 0.5), t), "whole class numbers"),
        (lambda m, x, y, t: (m, (x, y[:9]), t), "150 examples but labels"),
        (lambda m, x, y, t: (m, x, t), "needs labels"),
        (lambda m, x, y, t: (m, (x, y), t[:0]), "no examples"),
        (lambda m, x, y, t: (m, (x, y), t * torch.nan), "not finite"),
        (lambda m, x, y, t: (Then(m, lambda z: (z, z)), (x, y), t), "ambiguous"),
        (lambda m, x, y, t: (Then(m, lambda z: z[..., None]), (x, y), t), "returns shape"),
        (lambda m, x, y, t: (None, (x, y), t[:, :4]), "5 classes, but the target has 4"),
    ],
)
def test_bad_input_names_its_cause(toy, spoil, message):
    with pytest.raises(UserError, match=message):
        estimate(*spoil(*toy))


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A trained and an untrained checkpoint, and digits as .npz and as folders."""
    monkeypatch.chdir(tmp_path)
    about = {"recipe": {"batch_norm": "frozen"}}
    checkpoint.save(tmp_path / "good.safetensors", saved_network().network, 0, about)
    checkpoint.save(tmp_path / "poor.safetensors", initial(ARCHITECTURE, 1), 1, about)
    for name, part in (("source", digit_part()[1000:1250]), ("target", digit_part(30)[1250:])):
        np.savez(f"{name}.npz", images=(images := part.images.read()[:, 0]), labels=part.labels)
        for i, (image, label) in enumerate(zip(images, part.labels, strict=True)):
            (folder := tmp_path / name / (str(label) if name == "source" else "")).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(image).save(folder / f"{i}.png")
    return tmp_path


def command(capsys, *words, source="source.npz", target="target.npz", status=0):
    assert cli.main([*words, "--source", source, "--target", target, "--json"]) == status
    out, error = capsys.readouterr()
    return error if status else json.loads(out)


def test_checkpoints_are_ranked_and_folders_match_arrays(files, capsys):
    good, poor = command(capsys, "estimate", "poor.safetensors", "good.safetensors")
    assert (good["model"], poor["model"]) == ("good.safetensors", "poor.safetensors")
    truth = 1 - np.mean(
        saved_network()
        .network(torch.tensor(digit_part(30)[1250:].images.read() / 255).float())
        .argmax(1)
        .numpy()
        == digit_part()[1250:].labels
    )
    assert good["source_error"] < good["estimated_error"] and good["low"] < truth < good["high"]
    words = "estimate", "poor.safetensors", "good.safetensors", "--reference=none"
    assert command(capsys, *words, source="source", target="target")[0] == pytest.approx(good)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[..., None],
        lambda x: x[:, None],
        lambda x: x / 255,
        lambda x: x.astype(int),
        np.asfortranarray,
    ],
)
def test_arrays_as_people_save_them(files, capsys, change):
    np.savez_compressed("other.npz", images=change(np.load("target.npz")["images"]))
    words = "measure", "good.safetensors", "--measures", "entropy_target,frechet"
    assert command(capsys, *words, target="other.npz") == pytest.approx(
        command(capsys, *words), rel=1e-5
    )


def test_bad_files_exit_with_2_and_a_message(files, capsys):
    images = np.load("target.npz")["images"]
    spoilt = {
        "takes 28 × 28": images[:, :20],
        "floats from 0 to 1": images * 1.0,
        "as numbers": images.astype(object),
    }
    for message, array in spoilt.items():
        np.savez("bad.npz", images=array)
        assert message in command(
            capsys, "estimate", "good.safetensors", target="bad.npz", status=2
        )
    (files / "empty").mkdir()
    assert "holds no images" in command(
        capsys, "estimate", "good.safetensors", target="empty", status=2
    )
    assert "has no array 'labels'" in command(
        capsys, "estimate", "good.safetensors", source="bad.npz", status=2
    )
    (files / "cut.safetensors").write_bytes((files / "good.safetensors").read_bytes()[:5000])
    assert "cut.safetensors is damaged" in command(capsys, "estimate", "cut.safetensors", status=2)
    assert "not a usable checkpoint" in command(capsys, "estimate", "source.npz", status=2)
    assert "Did you mean 'mixup'" in command(
        capsys, "measure", "good.safetensors", "--measures=mixop", status=2
    )


def test_a_target_of_three_images_gets_a_wide_interval(files):
    images = np.load("source.npz")["images"]
    few, many = (estimate("good.safetensors", "source.npz", images[:n]) for n in (3, 250))
    assert few.high - few.low > max(0.5, 2 * (many.high - many.low))


def test_memory_does_not_grow_with_the_size_of_the_images(tmp_path):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    np.savez_compressed(
        tmp_path / "big.npz", images=np.zeros((4000, 3, 64, 64), np.float32)
    )  # 197 MB
    tracemalloc.start()
    estimate(model, (torch.rand(8, 3, 64, 64), torch.arange(8) % 2), tmp_path / "big.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


def test_a_model_that_reuses_its_output_buffer_gives_the_same_values(toy):
    model, x, y, target = toy
    buffer = torch.zeros(10_000, 3)
    reusing = Then(model, lambda z: buffer[: len(z)].copy_(z))
    plain, found = (estimate(each, (x, y), target, batch_size=32) for each in (model, reusing))
    assert (found.source_error, found.low, found.high) == (
        plain.source_error,
        plain.low,
        plain.high,
    )
    names = "source_error,entropy_target,mmd_gaussian,mixup"
    plain, found = (measure(each, (x, y), target, names) for each in (model, reusing))
    assert dict(found) == pytest.approx(dict(plain))


def test_class_folders_that_cannot_be_matched_ask_for_classes(tmp_path):
    source, model = (
        write_images(tmp_path, ["s"]) / "s",
        timm.create_model("test_resnet", num_classes=3),
    )
    with pytest.raises(UserError, match="2 class folders, but the model has 3"):
        estimate(model, source, source, transform="timm")
    with torch.no_grad():
        model.get_classifier().bias[0] = 100
    options = {"transform": "timm", "reference": None, "classes": ["mid", "dark", "light"]}
    assert estimate(model, source, source, **options).source_error == 1


def test_the_readme_examples_run(files, capsys, monkeypatch):
    monkeypatch.setattr("shiftgauge.api.second_opinion.DEFAULT_ENCODER", str(files))  # no hub
    write_images(files / "photos", ["validation", "unlabelled"], count=10)
    state = timm.create_model("resnet18", num_classes=2).state_dict()
    state["fc.bias"][0] = 100
    torch.save(state, "weights.pt")
    safetensors.torch.save_file(state, "step-1.safetensors")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    assert len(blocks) == 3 and all(len(block.splitlines()) <= 10 for block in blocks)
    exec(blocks[1] + blocks[2], {})
    printed = capsys.readouterr().out
    assert "source error 50.0%" in printed and "step-1.safetensors  50.0%" in printed
    (files / "margin.py").write_text(blocks[0])
    (files / "config.yaml").write_text("measure_files: [margin.py]")
    found = command(capsys, "measure", "good.safetensors", "--measures=margin,confidence")
    assert 2 * found["confidence"] - 1 <= found["margin"] <= found["confidence"]
