"""Whole studies of each kind, small, through the stages that Snakemake calls."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import timm
import torch
from safetensors.numpy import load_file
from scipy.special import softmax

from cases import REGISTRY, SMALL
from project import Project, photos, plan_of, tiny, write_images
from shiftgauge import measure
from shiftgauge.analysis import layout
from shiftgauge.data import cifar
from shiftgauge.errors import UserError
from shiftgauge.workflow import stages


def run(folder, **config):
    plan = plan_of(folder, **config)
    command = [sys.executable, "-m", "shiftgauge.workflow", plan.save(), "all"]
    subprocess.run(command, check=True)
    return plan, pd.read_parquet(plan.results / "measures.parquet")


def test_every_measure_with_a_diverged_model_and_intermediate_steps(tmp_path):
    write_images(tmp_path / "data/photos", count=40)
    training = {"learning_rate": [0.01, 0.01, 0.01, 1e30], "augment": True}
    config = photos(
        measures=[], settings=SMALL, trials=6, shard_size=4, checkpoints=[10], training=training
    )
    plan, values = run(tmp_path, **config)
    models = pd.read_parquet(plan.results / "models.parquet")
    diverged = models[models["learning_rate"] > 1]
    assert 0 < len(diverged) < 4 and diverged["unusable"].str.contains("diverged").all()
    assert set(values["measure"]) == set(REGISTRY.measures) and set(values["step"]) == {10, 30}
    assert (values["value"].isna() == values["reason"].notna()).all()
    lost = values["model_id"].isin(diverged["model_id"])
    assert values.loc[lost, "reason"].str.contains("diverged").all()
    assert values.loc[~lost, "value"].notna().mean() > 0.95
    table = pd.read_csv(plan.results / "tables/table1.csv")
    assert (table["missing"] >= len(diverged)).all() and len(table) == 24
    assert "rho_at_10" in pd.read_csv(plan.results / "tables/by_step.csv")
    assert len(pd.read_csv(plan.results / "tables/all_measures.csv")) == 39
    assert len(pd.read_csv(plan.results / "tables/noise.csv")) == 7
    for name in layout.figures("domains"):
        assert (plan.results / f"figures/{name}.pdf").stat().st_size > 5000
    assert (
        pq.read_metadata(plan.results / "measures.parquet").metadata[b"shiftgauge_format_version"]
        == b"1"
    )


def write_cifar(folder):
    rng = np.random.default_rng(0)
    (clean := folder / "cifar-10-batches-py").mkdir(parents=True)
    labels = np.arange(20) % 10
    for name in cifar.BATCHES:
        data = (rng.integers(0, 30, (20, 3072)) + 24 * labels[:, None]).astype(np.uint8)
        (clean / name).write_bytes(pickle.dumps({"data": data, "labels": labels.tolist()}, 4))
    (corrupted := folder / "CIFAR-10-C").mkdir()
    np.save(corrupted / "labels.npy", np.tile(labels, 5).astype(np.uint8))
    test = data.reshape(20, 3, 32, 32).transpose(0, 2, 3, 1)
    for kind, step in (("fog", 0.1), ("snow", 0.17)):
        np.save(
            corrupted / f"{kind}.npy",
            np.concatenate([test * (1 - step * s) for s in range(1, 6)]).astype(np.uint8),
        )
    return test


def test_projnorm_cifar10_on_small_files_in_the_real_formats(tmp_path):
    test = write_cifar(tmp_path / "data")
    torch.save(timm.create_model("resnet18").state_dict(), tmp_path / "weights.pth")
    config = {
        "study": "projnorm-cifar10",
        "steps": 3,
        "batch_size": 8,
        "device": "cpu",
        "precision": "float32",
    }
    config |= {
        "network": {"input_size": 40, "weights": str(tmp_path / "weights.pth")},
        "settings": SMALL,
    }
    plan, values = run(
        tmp_path, **config, datasets={"CIFAR-10-C": {"environments": ["fog", "snow"]}}
    )
    assert values["target"].nunique() == 10 and values["value"].notna().all()
    assert {"projnorm", "rotation", "agreement", "atc"} < set(
        pd.read_csv(plan.results / "tables/projnorm.csv")["measure"]
    )
    assert (plan.results / "figures/scatter.png").exists() and (
        plan.results / "report.html"
    ).exists()

    # The command on a stored checkpoint agrees with the study, and can rebuild its initial weights.
    model = pd.read_parquet(plan.results / "models.parquet").iloc[0]
    source, target = (
        (test, np.arange(20) % 10),
        np.load(tmp_path / "data/CIFAR-10-C/snow.npy")[40:60],
    )
    found = measure(
        plan.store.root / model["checkpoint"],
        source,
        target,
        "entropy_target,projnorm",
        settings=SMALL,
    )
    stored = values.set_index(["model_id", "target", "measure"])["value"]
    assert found["entropy_target"] == pytest.approx(
        stored[model["model_id"], "snow-3", "entropy_target"], rel=1e-4
    )
    assert found["projnorm"] > 0


def test_a_cifar_batch_cannot_run_code(tmp_path):
    class Hostile:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(Hostile()))
    with pytest.raises(UserError, match="data_batch_1 is not a CIFAR-10 batch"):
        cifar.read_clean(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_changing_an_image_reruns_exactly_what_depends_on_it(tmp_path):
    folder = write_images(tmp_path / "data/photos")
    study = {"conditions": [["one"], ["two"]], "trials": 1, "measures": ["entropy"]}
    project = Project(tmp_path, photos(**study))
    project.run()
    folder = folder.rename(tmp_path / "moved")
    (folder / "one/dark/0.png").rename(folder / "one/dark/renamed.png")
    project.configure(photos(folder, **study))
    assert not project.costly()
    shutil.copy(folder / "two/dark/0.png", folder / "one/dark/new.png")
    jobs = project.run()
    assert (jobs["decode"], jobs["train"], jobs["forward"]) == (1, 1, 2)  # one model never saw it
    assert len(project.files()) == 3


def test_a_full_disk_is_named_and_loses_nothing(tmp_path):
    resource = pytest.importorskip("resource")
    write_images(tmp_path / "data/photos")
    first, second = (plan_of(tmp_path, **photos(trials=trials)) for trials in (1, 2))
    for stage in ("decode", "train"):
        stages.run(first.save(), stage)
    before = {p: p.read_bytes() for p in tmp_path.glob("store/models/*/*")}
    done = subprocess.run(
        [sys.executable, "-B", "-m", "shiftgauge.workflow", second.save(), "train"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "Could not write" in done.stderr and "step-30" in done.stderr
    assert {p: p.read_bytes() for p in tmp_path.glob("store/models/*/*")} == before


def in_this_process(folder, **study):
    plan = plan_of(folder, **tiny(conditions=[[0], [75]], **study))
    stages.run(plan.save(), "all")
    values = pd.read_parquet(folder / "results/tiny/measures.parquet")
    return plan, values.set_index(["measure", "model_id", "target"])["value"].sort_index()


def test_few_jobs_changes_no_value_and_keeps_each_conditions_pool_apart(tmp_path):
    study = {"measures": "agreement,h_div", "settings": SMALL}
    (many, apart), (few, together) = (
        in_this_process(tmp_path / str(few), **study, few_jobs=few) for few in (False, True)
    )
    assert len(few.family_jobs) < len(many.family_jobs)
    assert apart.notna().all() and apart["h_div"].nunique() > 1
    assert apart["agreement"].nunique() > 1  # or one pool of all would give the same
    pd.testing.assert_series_equal(apart, together, check_exact=True)


def test_target_size_limits_what_measures_see_but_not_what_is_scored(tmp_path):
    _, whole = in_this_process(tmp_path, measures="confidence")
    plan, three = in_this_process(tmp_path, measures="confidence", target_size=3)
    pd.testing.assert_series_equal(whole["target_error"], three["target_error"])
    shard = next(iter(plan.shards.values()))
    model = shard.models[0]
    stored = load_file(plan.store.outputs(model.id, model.steps[-1], "logits", shard.outputs))
    expected = softmax(stored["sample/0"][:3].astype(float), axis=1).max(1).mean()
    assert three["confidence", model.id, "0"] == pytest.approx(expected)
    assert whole["confidence", model.id, "0"] != pytest.approx(expected)
