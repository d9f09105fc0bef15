"""DomainBed's checkpoints and sweeps."""

import hashlib
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from PIL import Image
from torch import nn

from cases import saved_network
from project import Project, plan_of, tiny, write_images
from shiftgauge import cli
from shiftgauge.data import digits
from shiftgauge.errors import UserError
from shiftgauge.measures.domainbed_replay import Replay
from shiftgauge.models import loading
from test_data import write_mnist

ARGS = {
    "algorithm": "ERM",
    "dataset": "RotatedMNIST",
    "holdout_fraction": 0.5,
    "hparams_seed": 0,
    "seed": 3,
    "steps": 11,
    "test_envs": [2],
    "trial_seed": 1,
}


def halves(args, index, size):
    """DomainBed's split, written out as its description has it."""

    def split(rows, share):
        seed = int(hashlib.md5(str((args["trial_seed"], index)).encode()).hexdigest(), 16) % 2**31
        np.random.RandomState(seed).shuffle(rows := list(rows))
        return rows[: int(len(rows) * share)], rows[int(len(rows) * share) :]

    outside, inside = split(range(size), args["holdout_fraction"])
    if index in args["test_envs"] and "uda_holdout_fraction" in args:
        inside = split(inside, args["uda_holdout_fraction"])[1]
    return {"in": inside, "out": outside}


def write_run(folder, state, shape, correct, hparams=(), step=10, **args):
    """`correct` says, per environment, which images the model gets right."""
    folder.mkdir(parents=True)
    args, hparams = (
        ARGS | args,
        {"lr": 0.001, "batch_size": 8, "data_augmentation": True} | dict(hparams),
    )
    log = {
        f"env{i}_{half}_acc": float(np.mean(c[rows]))
        for i, c in enumerate(correct)
        for half, rows in halves(args, i, len(c)).items()
    }
    (folder / "results.jsonl").write_text(
        json.dumps(log | {"args": args, "hparams": hparams, "step": step}) + "\n"
    )
    hparams["resnet_dropout"] = np.float64(0.1)  # as a drawn hyperparameter is saved
    saved = {
        "args": args,
        "model_hparams": hparams,
        "model_input_shape": shape,
        "model_num_classes": 10,
        "model_dict": state,
    }
    torch.save(saved, folder / "model.pkl")
    (folder / "done").write_text("done")
    return log


def digit_state(network):
    state = {}
    for kind in ("weight", "bias"):
        state[f"classifier.{kind}"] = getattr(network.head, kind).data
        for i in range(4):
            state[f"featurizer.conv{i + 1}.{kind}"] = getattr(network.backbone[3 * i], kind).data
            state[f"featurizer.bn{i}.{kind}"] = getattr(network.backbone[3 * i + 2], kind).data
    return state


def digit_run(folder, data, resample=Image.Resampling.BICUBIC, **more):
    state = digit_state(network := saved_network().network)
    (images, labels), correct = digits.read_mnist(data / "MNIST"), []
    torch.manual_seed(more.get("seed", ARGS["seed"]))
    order = torch.randperm(len(labels)).numpy()
    for i in range(6):
        x = np.stack([Image.fromarray(d).rotate(15 * i, resample) for d in images[order][i::6]])
        correct.append(
            network(torch.tensor(x)[:, None] / 255).argmax(1).numpy() == labels[order][i::6]
        )
    return write_run(folder, state, (1, 28, 28), correct, **more)


@pytest.fixture
def data(tmp_path):
    write_mnist(tmp_path / "data/MNIST/raw")
    return tmp_path / "data"


def check(run, data):
    return cli.main(["domainbed", "check", str(run), "--data-dir", str(data)])


@pytest.mark.parametrize(
    "more", [{}, {"resample": Image.Resampling.BILINEAR, "uda_holdout_fraction": 0.25}]
)
def test_check_reproduces_old_and_new_runs(tmp_path, data, capsys, more):
    log = digit_run(tmp_path / "run", data, **more)
    assert check(tmp_path / "run", data) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert {row[0]: float(row[2]) for row in rows} == pytest.approx(log, abs=1e-6)


def test_check_fails_on_another_split_and_on_a_log_of_another_step(tmp_path, data, capsys):
    digit_run(tmp_path / "run", data)
    log = tmp_path / "run/results.jsonl"
    log.write_text(log.read_text().replace('"trial_seed": 1', '"trial_seed": 2'))
    assert check(tmp_path / "run", data) == 1 and "DIFFERS" in capsys.readouterr().out
    digit_run(tmp_path / "early", data, step=8)
    assert (
        check(tmp_path / "early", data) == 1 and "last logged at step 8" in capsys.readouterr().out
    )


def study(tmp_path, **config):
    plan = plan_of(tmp_path, **config)
    subprocess.run([sys.executable, "-m", "shiftgauge.workflow", plan.save(), "all"], check=True)
    return plan, pd.read_parquet(plan.results / "measures.parquet").set_index("measure")


def test_a_sweep_is_measured_without_training(tmp_path, data):
    sweep = tmp_path / "sweep"
    logs = [
        digit_run(sweep / "a", data, seed=0),
        digit_run(sweep / "b", data, seed=1, algorithm="IRM"),
    ]
    digit_run(sweep / "arm", data, algorithm="ARM")
    digit_run(sweep / "vit", data, hparams={"vit": True})
    (shutil.copytree(sweep / "a", sweep / "running") / "done").unlink()
    measures = ["entropy_target", "projnorm", "agreement"]
    plan, values = study(
        tmp_path, **tiny(dataset="RotatedMNIST", domainbed=sweep, conditions=[], measures=measures)
    )
    assert sorted(values.loc["target_error", "value"]) == pytest.approx(
        sorted(1 - log["env2_in_acc"] for log in logs)
    )
    sources = [1 - np.mean([log[f"env{i}_out_acc"] for i in (0, 1, 3, 4, 5)]) for log in logs]
    assert sorted(values.loc["source_error", "value"]) == pytest.approx(sorted(sources))
    assert set(values["reason"].dropna()) == {
        "DomainBed does not save the initial weights",
        "no other model has the same splits",
    }
    left_out = plan.studies["tiny"].left_out
    for name, why in {
        "arm": "with ARM",
        "vit": "with vit",
        "running": "Unfinished",
    }.items():
        assert why in left_out[str(sweep / name)]
    assert not list(tmp_path.glob("store/models/*/step-*"))
    models = pd.read_parquet(plan.results / "models.parquet")
    assert list(models["algorithm"]) == ["ERM", "IRM"]
    config = tiny(dataset="RotatedMNIST", domainbed=sweep, conditions=[], algorithms="IRM")
    (shard,) = plan_of(tmp_path, **config).shards.values()
    assert [model.id for model in shard.models] == [models["model_id"][1]]


def test_a_run_that_was_found_unusable_is_looked_at_again(tmp_path, data):
    logged = digit_run(tmp_path / "sweep/a", data)
    log, name = tmp_path / "sweep/a/results.jsonl", "env2_out_acc"
    right = log.read_text()
    log.write_text(right.replace(f'"{name}": {logged[name]}', f'"{name}": 0.01'))
    config = {"dataset": "RotatedMNIST", "domainbed": "sweep", "conditions": []}
    project = Project(tmp_path, tiny(**config, measures=["entropy"]))
    project.run()
    assert project.table()["reason"].str.contains("does not reproduce").all()
    log.write_text(right)
    project.run()
    error = project.table().set_index("measure")["value"]["target_error"]
    assert error == pytest.approx(1 - logged["env2_in_acc"])


@pytest.mark.parametrize(
    ("algorithm", "featurizer", "classifier", "activation"),
    [
        ("CORAL", "featurizer.", "classifier.", "identity"),
        ("ERMPlusPlus", "network_sma.0.", "network_sma.1.", "identity"),
        ("Fish", "network.net.0.", "network.net.1.", "identity"),
        ("SagNet", "network_f.", "network_c.", "identity"),
        ("ADRMX", "featurizer_label.", "classifier_label_1.", "identity"),
        *(("URM", "featurizer.", "classifier.", name) for name in ("tanh", "sigmoid", "relu")),
    ],
)
def test_each_algorithm_predicts_as_it_does_in_domainbed(
    tmp_path, algorithm, featurizer, classifier, activation
):
    torch.manual_seed(0)
    network = saved_network().network
    head, own = network.head, digit_state(network)
    if algorithm == "ADRMX":
        head = nn.Sequential(
            nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, 10)
        )
    state = {name: torch.zeros_like(tensor) for name, tensor in own.items()}  # not to be used
    state |= {k.replace("featurizer.", featurizer): v for k, v in own.items() if "featurizer" in k}
    state |= head.state_dict(prefix=classifier)
    hparams = {"urm_generator_output": activation}
    write_run(tmp_path / "run", state, (1, 28, 28), [], hparams, algorithm=algorithm)
    saved, x = loading.load(tmp_path / "run"), torch.rand(4, 1, 28, 28)
    expected = head(getattr(torch, activation, torch.clone)(network.backbone(x)))
    torch.testing.assert_close(saved.network(x), expected)
    assert saved.raw and saved.algorithm == algorithm


@pytest.mark.parametrize("algorithm", ["ARM", "MTL", "MyOwn"])
def test_an_algorithm_that_predicts_in_another_way_is_refused_by_name(tmp_path, algorithm):
    state = digit_state(saved_network().network)
    write_run(tmp_path / "run", state, (1, 28, 28), [], algorithm=algorithm)
    with pytest.raises(UserError, match=f"trained with {algorithm}"):
        loading.load(tmp_path / "run")


def test_a_resnet_run_on_an_image_folder(tmp_path, capsys):
    root = write_images(tmp_path / "data/PACS", count=6)
    torch.manual_seed(0)
    resnet, transforms = torchvision.models.resnet18(num_classes=2).eval(), torchvision.transforms
    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    prepare = transforms.Compose([transforms.Resize((224, 224)), transforms.ToTensor(), normalise])
    sets = [torchvision.datasets.ImageFolder(folder, prepare) for folder in sorted(root.iterdir())]
    with torch.no_grad():
        z = torch.stack([resnet(torch.stack([x for x, _ in each])) for each in sets])
        resnet.fc.bias -= (centre := z.mean((0, 1)))
    correct = [
        (own - centre).argmax(1).numpy() == each.targets for own, each in zip(z, sets, strict=True)
    ]
    state = {
        ("classifier" + k[2:] if k.startswith("fc.") else f"featurizer.network.{k}"): v
        for k, v in resnet.state_dict().items()
    }
    log = write_run(tmp_path / "sweep/a", state, (3, 224, 224), correct, dataset="PACS")
    assert check(tmp_path / "sweep/a", tmp_path / "data") == 0
    assert capsys.readouterr().out.count("logged on augmented images") == 4
    config = tiny(dataset="PACS", domainbed=tmp_path / "sweep", conditions=[], measures=["entropy"])
    _, values = study(tmp_path, **config)
    assert values.loc["target_error", "value"] == pytest.approx(1 - log["env2_in_acc"])
    expected = (
        torch.special.entr((z[2] - centre).softmax(1)).sum(1)[halves(ARGS, 2, 12)["out"]].mean()
    )
    assert values.loc["entropy_target", "value"] == pytest.approx(expected.item(), rel=1e-4)


def test_nothing_in_a_checkpoint_is_executed(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for zipped, cause in ((True, "mkdir"), (False, r"before torch 1\.6")):
        torch.save(
            {"model_dict": Hostile()}, tmp_path / "model.pkl", _use_new_zipfile_serialization=zipped
        )
        with pytest.raises(UserError, match=cause):
            loading.load(tmp_path / "model.pkl")
    assert not (tmp_path / "ran").exists()


def test_the_reference_run_is_reproduced(shared, capsys, monkeypatch):
    """Every held-out part, and one training part. The others are the remaining images."""
    parts = [(0, "in"), *((index, "out") for index in range(6))]
    monkeypatch.setattr(
        Replay, "accuracies", lambda r: [r.accuracy(*part, r.interpolation) for part in parts]
    )
    before = sorted((shared / "data").rglob("*"))
    assert check(shared / "reference/domainbed_run", shared / "data") == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert len(rows) == 7 and all(abs(float(row[1]) - float(row[2])) <= 0.001 for row in rows)
    assert sorted((shared / "data").rglob("*")) == before
