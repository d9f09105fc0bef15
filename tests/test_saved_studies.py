"""Studies of saved outputs, from the call that writes a file to the values."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import entr, softmax
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms import ToTensor

import shiftgauge
from project import ROOT, Project, plan_of, write_images
from scores import draw, error_of
from shiftgauge import UserError, save_outputs
from shiftgauge.workflow import stages
from test_models import Brightness

DOCS = (ROOT / "docs/studies.md").read_text()
MINE = {"study": "tiny", "studies": {"tiny": {"outputs": "runs"}}}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def arrays(seed, targets=("near", "far"), rows=0):
    """One model's file. Its labels depend on `rows` alone."""
    saved, rng = {}, np.random.default_rng(seed)
    for number, start in enumerate(("source_", *(f"{name}__" for name in targets))):
        labels = np.random.default_rng([rows, number]).integers(3, size=90)
        logits = rng.normal(size=(90, 3)) + (3 - number) * rng.uniform(0.6, 1) * np.eye(3)[labels]
        saved |= {start + "logits": logits.astype(np.float16), start + "labels": labels}
    return saved


def write(path, saved):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **saved)


def test_the_training_loop_of_the_docs_gives_a_study_with_features(tmp_path):
    torch.manual_seed(0)
    model, y = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3)), torch.arange(60) % 3
    x = [2 * torch.eye(4)[y] + noise * torch.randn(60, 4) for noise in (0.5, 1, 2)]
    optimiser = torch.optim.SGD(model.parameters(), 0.3)

    def train_one_epoch(model):
        assert model.training
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(x[0]), y).backward()
        optimiser.step()

    loaders = (DataLoader(TensorDataset(each, y), 7, shuffle=True) for each in x)
    names = dict(zip(("validation", "sketches", "cartoons"), loaders, strict=True))
    loop = re.search(r"```python\n(.*?)```", DOCS, re.S)[1].replace("})", "}, features=True)")
    exec(loop.replace("20", "4"), {"shiftgauge": shiftgauge, **names, **locals()})
    saved = np.load("runs/epoch-3.npz")
    np.testing.assert_allclose(saved["cartoons__features"], model[:2](x[2]).detach(), atol=1e-6)
    few = {name: {"steps": 5} for name in ("divergence", "divergence_plus", "theory")}
    plan = plan_of(tmp_path, **MINE, settings=few)
    stages.run(plan.save(), "all")
    values = pd.read_parquet(plan.results / "measures.parquet")
    assert {"h_div", "bound_h", "aline"} < set(values["measure"]) and "jacobian" not in set(
        values["measure"]
    )
    models = pd.read_parquet(plan.results / "models.parquet").set_index("name")
    own = values[values["model_id"] == models["model_id"]["epoch-3"]].set_index(
        ["target", "measure"]
    )
    assert own["value"]["cartoons", "target_error"] == error_of(model(x[2]).detach(), y)
    direct = shiftgauge.measure(model, (x[0], y), x[2], "frechet")["frechet"]
    assert own["value"]["cartoons", "frechet"] == pytest.approx(direct, rel=1e-3)


def test_other_models_and_data_are_saved_by_class_name(tmp_path):
    write_images(tmp_path, ["source"], count=3)
    write_images(tmp_path, ["target"], ["light"], count=2)
    save_outputs("a.npz", Brightness(), "source", {"t": "target"}, transform=ToTensor())
    assert list(np.load("a.npz")["t__labels"]) == [1, 1]
    x, names = np.arange(20.0)[:, None], np.array(["small", "large"])[np.arange(20) // 10]
    save_outputs("b.npz", LogisticRegression().fit(x, names), (x, names), {"t": (x[:5], names[:5])})
    saved = np.load("b.npz")
    assert list(saved["t__labels"]) == list(saved["t__logits"].argmax(1)) == [1] * 5
    p, y = draw(np.random.default_rng(0), 50, np.array([0.5, 0.5]))
    save_outputs("c.npz", None, (p, y), {"t": (p, y)})
    np.testing.assert_allclose(softmax(np.load("c.npz")["t__logits"], 1), p, atol=1e-6)
    with pytest.raises(UserError, match="needs labels"):
        save_outputs("d.npz", None, (p, y), {"t": p})


def test_conditions_datasets_and_a_changed_file(tmp_path):
    for seed in range(3):
        write(tmp_path / f"runs/birds/by_day__m{seed}.npz", arrays(seed))
        write(tmp_path / f"runs/birds/by_night__m{seed}.npz", arrays(seed + 3, ["far"], rows=1))
    write(tmp_path / "runs/fish/only.npz", arrays(9))
    project = Project(tmp_path, MINE | {"measures": ["entropy_target", "agreement"]})
    project.run()
    models, values = project.table("models"), project.table()
    assert models.groupby(["dataset", "condition"]).size().to_dict() == {
        ("birds", "by_day"): 3,
        ("birds", "by_night"): 3,
        ("fish", "all"): 1,
    }
    files = models.set_index("model_id")["checkpoint"]
    for row in values.query("measure in ['entropy_target', 'target_error']").itertuples():
        saved = np.load(files[row.model_id])
        z, y = saved[f"{row.target}__logits"].astype(float), saved[f"{row.target}__labels"]
        truth = (
            error_of(z, y) if row.measure == "target_error" else entr(softmax(z, 1)).sum(1).mean()
        )
        assert row.value == pytest.approx(truth)
    before = project.files("values/*").items()
    write(tmp_path / "runs/birds/by_day__m1.npz", arrays(7))
    project.run("gather")
    new = [path.name.split("-")[0] for path, _ in project.files("values/*").items() - before]
    assert sorted(new) == [*["agreement"] * 3, "entropy", "source_error", "target_error"]


def test_no_label_free_measure_depends_on_a_targets_labels(tmp_path):
    def values(name, shift):
        for seed in range(3):
            saved = arrays(seed, ["far"])
            saved["far__labels"] = (saved["far__labels"] + shift) % 3
            write(tmp_path / f"{name}/{seed}.npz", saved)
        plan = plan_of(tmp_path, study=name, studies={name: {"outputs": name}})
        for stage in ("train", "forward", "measure", "example", "gather"):
            stages.run(plan.save(), stage)
        (file,) = plan.store.results.glob(f"{name}-*/measures.parquet")
        return pd.read_parquet(file).groupby("measure")["value"].sum()

    right, wrong = values("right", 0), values("wrong", 1)
    assert len(right) > 10 and list(right.index[~np.isclose(right, wrong)]) == ["target_error"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: arrays(1, rows=1), "differ in the labels of the source"),
        (lambda s: s | {k: s[k][::-1] for k in s if "far" in k}, "labels of 'far'"),
        (lambda s: arrays(1, ["near"]), "only one has the target 'far'"),
        (lambda s: {k: s[k] for k in s if k != "far__labels"}, "no array 'far__labels'"),
        (lambda s: {k: s[k] for k in s if k != "source_logits"}, "no array 'source_logits'"),
        (lambda s: arrays(1, []), "has no target"),
        (lambda s: s | {"far__labels": s["far__labels"][1:]}, "89, for 90"),
        (lambda s: s | {"far__labels": s["far__labels"] + 1}, "count from 1"),
        (lambda s: s | {"far__logits": s["far__logits"] * np.nan}, "not finite"),
        (lambda s: s | {"far__logits": s["far__logits"].astype(object)}, "as numbers"),
        (lambda s: s | {k.replace("labels", "features"): s[k] for k in s if "lab" in k}, "shape"),
    ],
)
def test_a_bad_file_is_named_while_planning(tmp_path, spoil, message):
    write(tmp_path / "runs/good.npz", arrays(0))
    write(tmp_path / "runs/spoilt.npz", spoil(arrays(1)))
    with pytest.raises(UserError, match=message) as error:
        plan_of(tmp_path, **MINE)
    assert "spoilt.npz" in str(error.value)


def test_classes_in_the_wrong_order_are_refused_but_not_one_untrained_model(tmp_path):
    def turned(seed):
        return {k: a[:, [1, 2, 0]] if "logits" in k else a for k, a in arrays(seed).items()}

    for seed, saved in enumerate((arrays(0), arrays(1), turned(2))):
        write(tmp_path / f"runs/{seed}.npz", saved)
    assert plan_of(tmp_path, **MINE).shards
    write(tmp_path / "runs/1.npz", turned(1))
    with pytest.raises(UserError, match=r"1.npz: .* another order"):
        plan_of(tmp_path, **MINE)


def test_a_measure_that_the_files_cannot_serve_is_refused(tmp_path):
    write(tmp_path / "runs/one.npz", arrays(0))
    with pytest.raises(UserError, match="'jacobian' needs model"):
        plan_of(tmp_path, **MINE, measures="jacobian")
