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
from shiftgauge.workflow.graph import Graph


def models(plan):
    return [model for shard in plan.shards.values() for model in shard.models]


@pytest.mark.parametrize(
    ("study", "count"),
    [
        ("quick", 36),
        ("rotated-mnist", 6300),
        ("paper", 12_300),
        ("pacs-small", 50),
        ("office-home", 3000),
        ("projnorm-quick", 4),
        ("projnorm-cifar10", 2),
    ],
)
def test_the_size_of_each_study(tmp_path, study, count):
    assert len({model.id for model in models(plan_of(tmp_path, study=study))}) == count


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
    assert (settings["bfloat16"], settings["steps"]) == (expected, 80)


def test_shrinking_a_study_labels_it_as_reduced(tmp_path):
    assert (
        plan_of(tmp_path, study="rotated-mnist", trials=1).label
        == "Reduced study: overridden with trials=1."
    )


def test_more_trials_change_the_jobs_of_pool_measures_only(tmp_path):
    few, many = (
        plan_of(tmp_path, **tiny(measures=[], shard_size=2), trials=n).measuring for n in (2, 4)
    )
    assert {few[key].family for key in few.keys() - many.keys()} == {"agreement"}


def test_only_jobs_that_use_a_device_ask_for_a_gpu_and_retries_ask_for_more(tmp_path):
    graph = Graph(plan_of(tmp_path, **tiny(device="cuda")))
    gpus = {
        job.family: graph.resources("measure", key, 1)["gpu"]
        for key, job in graph.plan.measuring.items()
    }
    assert [family for family, gpu in gpus.items() if gpu] == ["jacobian"]
    assert graph.resources("train", *graph.training, 3) == {
        "threads": 1,
        "gpu": 1,
        "mem_mb": 3000,
        "runtime": 720,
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
        "import sys, shiftgauge.cli, shiftgauge.figures.build, shiftgauge.workflow.gather\n"
        "from shiftgauge.workflow import bundle, planner\n"
        "planner.make_plan(bundle.read_config([], []))\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"False\n"


def test_jobs_import_neither_torchs_compiler_nor_pandas(tmp_path):
    few = {name: {"steps": 1} for name in ("projnorm", "divergence", "divergence_plus")}
    plan = plan_of(tmp_path, **tiny(measures=list(few), settings=few, trials=1), steps=1).save()
    code = (
        "import sys, pathlib, shiftgauge.workflow.stages as stages\n"
        "for stage in 'decode', 'train', 'forward', 'measure':\n"
        "    stages.run(pathlib.Path(sys.argv[1]), stage)\n"
        "print(*{'torch', 'torch._dynamo', 'pandas'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code, plan]).endswith(b"\ntorch\n")


def test_plan_shows_models_disk_and_time(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["plan", "--config", "study=pacs", "device=cuda"]) == 0
    row = capsys.readouterr().out.splitlines()[1].split()
    assert row[:3] == ["PACS", "3,000", "0"] and float(row[3]) == pytest.approx(
        3000 * 0.0943, rel=0.01
    )
