"""The config, identities and the registry."""

import json
import subprocess
import sys

import numpy as np
import pytest

from cases import REGISTRY
from project import ROOT, plan_of, tiny
from shiftgauge import cli
from shiftgauge.errors import UserError
from shiftgauge.measures.registry import Registry
from shiftgauge.workflow import config_files
from shiftgauge.workflow.cluster import Place
from shiftgauge.workflow.config import resolve
from shiftgauge.workflow.graph import Graph


def models(plan):
    return [model for shard in plan.shards.values() for model in shard.models]


@pytest.mark.parametrize(
    ("study", "count"),
    [
        ("quick", 36),
        ("rotated-mnist", 6300),
        ("paper", 12_300),
        ("rotated-mnist-narrow", 140),
        ("pacs-small", 50),
        ("pacs-resnet18", 50),
        ("office-home", 3000),
        ("projnorm-quick", 4),
        ("projnorm-cifar10", 2),
    ],
)
def test_the_size_of_each_study(tmp_path, study, count):
    assert len({model.id for model in models(plan_of(tmp_path, study=study))}) == count


def test_no_study_insists_on_bfloat16_which_many_processors_only_emulate():
    raw = config_files.read(ROOT / "config.yaml")
    studies = (
        each for name in raw["studies"] for each in resolve(raw | {"study": name})[1].values()
    )
    assert {study.training.precision for study in studies} == {"auto", "float32"}


@pytest.mark.parametrize(
    ("batch_size", "shown"),
    [("2^U(3, 4)", "8 to 15"), ("2^U(3, 4.5)", "8 to 22"), ([8, 16], "8 to 16")],
)
def test_a_caption_names_only_batch_sizes_that_can_be_drawn(tmp_path, batch_size, shown):
    assert f"batch size {shown}," in plan_of(tmp_path, study="quick", batch_size=batch_size).label


def test_hyperparameters_follow_the_papers_distributions(tmp_path):
    recipes = [m.recipe for m in models(plan_of(tmp_path, study="rotated-mnist", splits=1))]
    rates, batches = (
        np.log10([r.learning_rate for r in recipes]),
        np.log2([r.batch_size for r in recipes]),
    )
    np.testing.assert_allclose(
        np.quantile(rates, [0, 0.25, 0.5, 1]), [-4.5, -4, -3.5, -2.5], atol=0.06
    )
    np.testing.assert_allclose(np.quantile(batches, [0, 0.5, 1]), [3, 6, 9], atol=0.15)
    assert abs(np.corrcoef(rates, batches)[0, 1]) < 0.06


def test_identity_follows_what_a_model_is_and_not_how_it_is_run(tmp_path):
    def first(**overrides):
        return models(plan_of(tmp_path, **tiny(), **overrides))[0].id

    same = [
        {"trials": 9},
        {"shard_size": 1},
        {"seed": 4},
        {"measures": "mmd"},
        {"conditions": "15+0,45"},
        {"checkpoints": 5},
    ]
    other = [
        {"steps": 31},
        {"precision": "bfloat16"},
        {"dropout": 0.1},
        {"network": {"width": 16}},
        {"conditions": 0},
    ]
    assert (
        {first(**change) for change in same} == {first()} == {"221dcf04a2199851"}
    )  # stored models rely on it
    assert len({first(), *(first(**change) for change in other)}) == 6


@pytest.mark.parametrize(
    ("precision", "given", "expected"),
    [("float32", {}, False), ("bfloat16", {}, True), ("bfloat16", {"bfloat16": "false"}, False)],
)
def test_projnorm_trains_in_the_studys_precision(tmp_path, precision, given, expected):
    plan = plan_of(tmp_path, precision=precision, settings={"projnorm": given})
    settings = plan.studies["quick"].families["projnorm"].settings
    assert (settings["bfloat16"], settings["steps"]) == (expected, 30)


@pytest.mark.parametrize(
    ("config", "start", "words"),
    [
        ({"study": "pacs"}, "Study: PACS", "resnet50.tv_in1k at 224 px, 5,000 steps, 3,000 models"),
        ({"study": "pacs", "trials": 200}, "Study:", "6,000 models in 10 conditions"),
        ({"study": "pacs", "trials": 1}, "Reduced study:", "30 models"),
        ({"study": "pacs", "image_size": 64}, "Reduced study:", "at 64 px"),
        ({"study": "pacs", "settings": {"fisher": {"samples": 5}}}, "Reduced", "smaller settings"),
        ({"study": "pacs", "studies": {"pacs": {"training": {"steps": 9}}}}, "Reduced", "9 steps"),
        ({"study": "pacs", "reduced": "no augmenting"}, "Reduced study:", "no augmenting."),
        ({"study": "pacs", "target_size": 9}, "Reduced study:", "measures see 9 target examples"),
        ({"study": "rotated-mnist", "network": {"input_size": 16}}, "Reduced study:", "at 16 px"),
        ({"learning_rate": 0.1}, "Reduced study: RotatedMNIST-5k", "learning rate 0.1,"),
        ({"measures": "mmd"}, "Reduced study:", "4 of 62 measures"),
    ],
)
def test_the_caption_comes_from_the_settings(tmp_path, config, start, words):
    label = plan_of(tmp_path, **config).label
    assert label.startswith(start) and words in label


def test_a_study_does_not_inherit_a_caption(tmp_path):
    studies = {
        "small": {"extends": "pacs-small", "reduced": "a ResNet"},
        "vit": {"extends": "small", "network": {"name": "vit_tiny_patch16_224"}},
    }
    label = plan_of(tmp_path, study="vit", studies=studies).label
    assert label.startswith("Reduced study: PACS, vit_tiny_patch16_224 at 64 px, 150 steps")
    assert "resnet" not in label.lower()


def test_more_trials_change_the_jobs_of_pool_measures_only(tmp_path):
    few, many = (
        plan_of(tmp_path, **tiny(measures=[], shard_size=2), trials=n).family_jobs for n in (4, 6)
    )
    assert {few[key].family for key in few.keys() - many.keys()} == {"agreement"}


def test_only_jobs_that_use_a_device_ask_for_a_gpu_and_retries_ask_for_more(tmp_path):
    graph = Graph(plan_of(tmp_path, **tiny(device="cuda")))
    jobs = graph.jobs["measure"].values()
    assert [j.name.split("/")[2] for j in jobs if graph.request(j).gpu] == ["jacobian"]
    assert Place(*graph.requests("train")).resources(3) == {
        "threads": 1,
        "gpu": 1,
        "mem_mb": 3000,
        "runtime": 720,
        "slurm_partition": None,
    }


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ({"trails": 3}, "Did you mean 'trials'"),
        ({"training": {"step": 3}}, "Did you mean 'steps'"),
        ({"dataset": "PAC"}, "Did you mean 'PACS'"),
        ({"conditions": [[450]]}, "Did you mean '45'"),
        ({"conditions": [[0, 15, 30, 45, 60, 75]]}, "some, not all"),
        ({"settings": {"fischer": {}}}, "Did you mean 'fisher'"),
        ({"settings": {"fisher": {"sample": 3}}}, "Did you mean 'samples'"),
        ({"settings": {"fisher": {"samples": 0}}}, "fisher.samples cannot be 0"),
        ({"training": {"learning_rate": "U(1, 2)"}}, r"10\^U"),
        ({"training": {"batch_size": 0}}, "batch_size"),
        ({"trials": 10**9}, "limit of 200,000"),
        ({"checkpoints": [31]}, "step 31 of 30"),
        ({"extends": "tiny"}, "extends itself"),
    ],
)
def test_a_bad_study_is_refused_with_the_fix(tmp_path, study, message):
    with pytest.raises(UserError, match=message):
        plan_of(tmp_path, **tiny(**study))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("MEASURES = ['atc']", "is in both"),
        ("MEASURES = [name for name in 'ab']", "plain literal"),
        ("MEASURES = 'mine'", "list of names"),
        ("MEASURES = ['mine']\nNEEDS = ['feature']", "Did you mean 'features'"),
        ("MEASURES = ['mine']\nUSES = ['target_error']", "sees target labels"),
        ("MEASURES = ['mine']\nUSES = ['mine']", "use each other"),
        ("MEASURES = [", "line 1"),
    ],
)
def test_a_bad_family_is_refused(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(f"{source}\ndef compute(case): ...\n")
    with pytest.raises(UserError, match=message):
        Registry([tmp_path / "mine.py"]).needed_for(["mine"])


def test_list_and_the_docs_name_every_measure(capsys):
    assert cli.main(["list", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert len(listed) == 62 and all(
        all(m[k] for k in ("name", "family", "needs", "reference")) for m in listed
    )
    docs = (ROOT / "docs/measures.md").read_text()
    assert [name for name in REGISTRY.families if f"`{name}`" not in docs] == []


def test_planning_analysis_and_figures_import_no_torch(tmp_path):
    code = (
        "import sys, shiftgauge.cli, shiftgauge.figures.build, shiftgauge.workflow.jobs.gather\n"
        "from shiftgauge.workflow import bundle, planner\n"
        "planner.make_plan(bundle.read_config([], []))\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"False\n"


def test_plan_shows_models_disk_and_time(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["plan", "--config", "study=pacs", "device=cuda"]) == 0
    row = capsys.readouterr().out.splitlines()[1].split()
    assert row[:3] == ["PACS", "3,000", "0"] and float(row[3]) == pytest.approx(
        3000 * 0.0943, rel=0.01
    )
