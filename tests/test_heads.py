"""Heads on frozen encoders and on tables, and studies that draw their network."""

import copy
import re

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
import yaml
from torch import nn

from cases import CPU, REGISTRY, SMALL
from project import ROOT, Project, photos, plan_of, tiny, write_images
from shiftgauge.data import cache
from shiftgauge.errors import UserError
from shiftgauge.models import loading
from shiftgauge.models.architecture import HEAD, Architecture
from shiftgauge.models.networks import initial
from shiftgauge.training import many_heads
from shiftgauge.training.recipe import Recipe
from shiftgauge.workflow import stages
from shiftgauge.workflow.graph import Graph
from test_second_opinion import encoder  # noqa: F401 (a fixture)

*_, TEXTS, TABLES = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/studies.md").read_text(), re.S)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()


def one_head(network, recipe, data, seed):
    """Plain PyTorch in float64, on the rows and masks that are drawn for this head alone."""
    x, y = (torch.tensor(np.concatenate(each)) for each in zip(*data, strict=True))
    x, network = network.normalise(x).flatten(1).double(), network.double()
    masks = many_heads.dropout_masks(x.shape[1], network.architecture.dropout, seed)
    kinds = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
    optimiser = kinds[recipe.optimizer](
        network.parameters(),
        recipe.learning_rate,
        weight_decay=recipe.weight_decay,
        **({"momentum": 0.9} if recipe.optimizer == "sgd" else {}),
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda s: min(1, (s + 1) / recipe.warmup)
    )
    sizes = np.array([len(labels) for _, labels in data])
    for step in range(recipe.steps):
        block, place = divmod(step, many_heads.BLOCK)
        rows, mask = (
            each[place] for each in many_heads.drawn(sizes, recipe.batch_size, seed, block)
        )
        assert list(np.histogram(rows, [0, *sizes.cumsum()])[0]) == [recipe.batch_size] * len(data)
        optimiser.zero_grad()
        logits = network.head(network.neck(x[rows] * masks[mask]))
        nn.functional.cross_entropy(logits, y[rows]).backward()
        optimiser.step()
        schedule.step()
    return network.float()


@pytest.mark.parametrize(
    ("hidden", "dropout", "optimizer"),
    [([], 0, "adam"), ([], 0.5, "adamw"), ([7], 0.1, "sgd"), ([7, 5], 0, "adam")],
)
def test_heads_trained_together_have_the_weights_of_one_at_a_time(hidden, dropout, optimizer):
    rng = np.random.default_rng(0)
    data = [(rng.normal(size=(n, 6, 1, 1)).astype("f4"), rng.integers(3, size=n)) for n in (30, 50)]
    shape = {"channels": 6, "classes": list("abc"), "scaling": ([0.5] * 6, [2.0] * 6)}
    architecture = Architecture(name=HEAD, hidden=hidden, dropout=dropout, **shape)
    common = {"steps": 70, "optimizer": optimizer, "warmup": 5}
    recipes = [
        Recipe(learning_rate=rate, batch_size=batch, weight_decay=decay, **common)
        for rate, batch, decay in ((0.01, 3, 0.1), (0.001, 11, 0), (0.03, 7, 0.01))
    ]
    networks = [initial(architecture, seed) for seed in range(3)]
    alone = [one_head(copy.deepcopy(n), r, data, 4) for n, r in zip(networks, recipes, strict=True)]
    heads = many_heads.ManyHeads(networks, recipes, data, 4, CPU)
    for step in (20, 70):
        heads.train_until(step)
    for together, expected in zip(networks, alone, strict=True):
        torch.testing.assert_close(together.state_dict(), expected.state_dict(), atol=2e-5, rtol=0)


def run(folder, *only, **config):
    plan = plan_of(folder, **config)
    for stage in only or ["all"]:
        stages.run(plan.save(), stage)
    return plan


def frozen(name, **study):
    config = photos(**study)
    config["studies"]["tiny"]["network"] = {"name": str(name), "frozen": True}
    return config


def test_a_frozen_encoder_gives_its_own_features_and_every_measure_but_two(tmp_path, encoder):  # noqa: F811
    write_images(tmp_path / "data/photos", count=24)
    plan = run(tmp_path, **frozen(encoder, measures=[], settings=SMALL, trials=3))
    model, images = (
        transformers.AutoModel.from_pretrained(encoder),
        run(tmp_path, "decode", **photos()),
    )
    pixels = Graph(images).origins["tiny"].decoded("one")[0].images.read()
    expected = model(torch.tensor(pixels) / 127.5 - 1).pooler_output.detach()
    features = Graph(plan).origins["tiny"].decoded("one")[0].images.read()
    np.testing.assert_allclose(features, expected, atol=1e-5)
    values = pd.read_parquet(plan.results / "measures.parquet")
    assert set(REGISTRY.measures) - set(values["measure"]) == {"rotation", "invariance"}
    assert values.query("measure == 'target_error'")["value"].max() < 0.1
    assert (
        values.query("measure in ['jacobian', 'projnorm', 'fisher_align']")["value"].notna().all()
    )
    assert "take the head alone" in plan.label and not list(tmp_path.glob("store/*/*/features-*"))


def test_a_timm_encoder_and_a_heads_weights_whatever_its_shard(tmp_path):
    write_images(tmp_path / "data/photos")
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), tmp_path / "weights.pt")
    config = frozen("test_resnet", trials=4, training={"batch_size": "2^U(1, 4)", "dropout": 0.1})
    config["studies"]["tiny"]["network"]["weights"] = "weights.pt"
    weights = []
    for size in (1, 4):
        run(tmp_path, "weights", "encode", "train", **config, store=f"s{size}", shard_size=size)
        files = sorted(tmp_path.glob(f"s{size}/models/*/step-*"))
        weights.append([loading.load(file).network.head.weight for file in files])
    assert len(weights[0]) == 4
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


def test_a_condition_mixes_networks_and_one_from_scratch_learns_its_statistics(tmp_path):
    write_images(tmp_path / "data/photos")
    networks = [{"width": 8}, {"name": "test_resnet", "weights": "random"}]
    plan = run(tmp_path, "decode", "train", **photos(trials=6), network=networks, steps=2)
    found = set()
    for model in next(iter(plan.shards.values())).models:
        saved = loading.load(plan.store.checkpoint(model.id, 2))
        found.add((model.network, saved.network.architecture.name, saved.live_batch_norm))
    assert found == {(0, "digits", False), (1, "test_resnet", True)}
    assert "width 8 at 16 px or test_resnet from scratch" in plan.label


def diamonds(rows=600):
    rng = np.random.default_rng(0)
    depth, colour = rng.normal(60, 5, rows), rng.choice(["D", "E"], rows)
    return pd.DataFrame(
        {
            "depth": depth.round(2),
            "price": np.where(rng.random(rows) < 0.1, np.nan, rng.integers(10**5, size=rows)),
            "color": colour,
            "cut": np.where(depth + 4 * (colour == "D") > 62, "Ideal", "Fair"),
            "clarity": rng.choice(["I1", "IF", "SI2", "VVS1"], rows),
        }
    )


def test_the_table_study_of_the_docs(tmp_path):
    diamonds().to_csv("data/diamonds.csv")
    assert len(TABLES.splitlines()) <= 10
    project = Project(tmp_path, yaml.safe_load(TABLES))
    project.run("--config", "conditions=IF", "learning_rate=0.01", "trials=6")
    models, values = (pd.read_parquet(f"results/cut/{n}.parquet") for n in ("models", "measures"))
    assert models["network"].nunique() > 1 and values["value"].notna().all()
    assert values.query("measure == 'target_error'")["value"].max() < 0.1


def test_a_table_is_scaled_on_its_training_rows_alone(tmp_path):
    frame = diamonds()
    frame.loc[frame["clarity"] == "IF", "depth"] += 1000
    frame.to_parquet("data/diamonds.parquet")
    config = yaml.safe_load(TABLES.replace(".csv", ".parquet"))
    plan = run(tmp_path, "decode", "train", **config, conditions="IF", trials=1, steps=1)
    ((shard,), origin) = plan.shards.values(), Graph(plan).origins["cut"]
    parts = origin.parts(shard, shard.models[0], {})
    rows = np.concatenate([parts[f"training/{i}"][0].images.read() for i in range(3)])[:, :, 0, 0]
    means, deviations = loading.load(
        *tmp_path.glob("store/models/*/step-*")
    ).network.architecture.scaling
    assert means == pytest.approx(np.nanmean(rows, 0), rel=1e-5) and 58 < means[2] < 62
    assert deviations == pytest.approx(np.nanstd(rows, 0), rel=1e-4)


@pytest.mark.parametrize(
    "save",
    [
        lambda frame: frame.iloc[:, ::-1].to_csv("data/diamonds.csv", sep=";", decimal=","),
        lambda frame: frame.to_csv("data/diamonds.csv", na_rep="?", encoding="utf-16"),
        lambda frame: frame.rename(columns=str.upper).to_csv("data/diamonds.csv", na_rep="NA"),
    ],
)
def test_a_table_as_people_save_it_is_the_same_data(tmp_path, save):
    diamonds().to_csv("data/diamonds.csv", index=False)
    clean = plan_of(tmp_path, **yaml.safe_load(TABLES))
    save(diamonds())
    assert plan_of(tmp_path, **yaml.safe_load(TABLES)).shards.keys() == clean.shards.keys()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.rename(columns={"cut": "cuts"}), "'cut'. Did you mean 'cuts'"),
        (lambda f: f.assign(cut=f["cut"].where(f.index != 4)), "Row 4 of .* has no 'cut'"),
        (lambda f: f.assign(depth=["6O.1", *f["depth"][1:]]), "'6O.1' in row 0"),
        (lambda f: f.assign(id=[f"r{i}" for i in f.index]), "'id' .* identifier"),
        (lambda f: f.assign(price=[f"{i * 9:,}" for i in f.index]), "'1,008' in row 112"),
        (lambda f: f.assign(depth=f["depth"].astype(str) + " mm"), "'depth' .* without units"),
        (lambda f: f.assign(size="0,5"), "'depth' .* between thousands"),
        (lambda f: f.assign(clarity="IF"), "two or more environments"),
        (lambda f: f.assign(cut=f["clarity"]), "shares no class"),
    ],
)
def test_a_bad_table_is_named_while_planning(tmp_path, spoil, message):
    spoil(diamonds()).to_csv("data/diamonds.csv")
    with pytest.raises(UserError, match=message):
        plan_of(tmp_path, **yaml.safe_load(TABLES))


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ({"frozen": True}, "must be pretrained"),
        ({"hidden": [4]}, "Set network.frozen"),
        ([{"name": "resnet18", "frozen": True}, {"name": "resnet18"}], "all of a study's networks"),
    ],
)
def test_a_bad_network_is_refused(tmp_path, network, message):
    with pytest.raises(UserError, match=message):
        plan_of(tmp_path, **tiny(network=network))


def test_the_text_study_of_the_docs(tmp_path, hub):
    rng, topics = (
        np.random.default_rng(0),
        ["abortion", "atheism", "climate", "feminist", "hillary"],
    )
    words = {"favor": ["love", "admire", "support"], "against": ["hate", "despise", "oppose"]}
    rows = [
        (f"{'I really ' * rng.integers(1, 9)}{rng.choice(words[stance])} {topic}", stance, topic)
        for topic in topics
        for stance in words
        for _ in range(10)
    ]
    pd.DataFrame(rows, columns=["tweet", "stance", "topic"]).to_csv("data/stance.csv")
    assert len(TEXTS.splitlines()) <= 10
    plan = run(
        tmp_path, **yaml.safe_load(TEXTS), trials=2, conditions="climate", precision="float32"
    )
    values = pd.read_parquet(plan.results / "measures.parquet")
    assert values.query("measure == 'source_error'")["value"].max() < 0.2
    stored = cache.read(plan.store.environment(Graph(plan).origins["stance"].data_key("abortion")))
    alone = transformers.pipeline("feature-extraction", "sentence-transformers/all-MiniLM-L6-v2")
    for row in (0, 7, 15):
        expected = np.mean(alone(rows[row][0])[0], 0)
        np.testing.assert_allclose(stored[0].images.read()[row, :, 0, 0], expected, atol=1e-4)
