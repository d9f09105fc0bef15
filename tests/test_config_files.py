"""Which config is read, and text and paths in it."""

import html
import re
from pathlib import Path

import pytest
from docutils.core import publish_parts

from project import Project, plan_of, tiny
from shiftgauge.errors import UserError
from shiftgauge.workflow import bundle
from shiftgauge.workflow.launch import Launch
from shiftgauge.workflow.planner import make_plan

UNRELATED = [
    b"model: resnet\nseed: 1\nbatch_size: 32\nstudy: optuna\n",
    b"- a\n- list\n",
    b"replicas: {{ .Values.count }}\nimage: !ref name\n",
    "auteur: Zoé\n".encode("latin-1"),
    b"",
]
LABEL = "{few} models, {{x}} { *not bold* `code` <b>_a_</b> \\ |pipe| $5"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("content", UNRELATED)
def test_another_tools_config_is_passed_over_and_config_yml_is_read(capsys, content):
    defaults = bundle.read_config([], [])
    Path("config.yaml").write_bytes(content)
    assert bundle.own_measure_files() == [] and not capsys.readouterr().err
    assert bundle.read_config([], []) == defaults
    assert "Not using config.yaml" in capsys.readouterr().err
    Path("config.yml").write_text("trials: 3\nmeasure_files: ~/a.py, b.py", "utf-8-sig")
    assert bundle.read_config([], [])["trials"] == 3
    assert bundle.own_measure_files() == [Path.home() / "a.py", Path("b.py")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"trails: 3", "Did you mean 'trials'"),
        (b"study: quick\nepochs: 3", "Unknown config key 'epochs'"),
        (b"study: quick\nstudies: [", "Cannot read the config"),
        (b'{"study": "quick", "trials": [', "Cannot read the config"),
        ("reduced: café".encode("latin-1"), "not UTF-8"),
        ("study: quick".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_faulty_config_of_ours_is_refused(content, message):
    Path("config.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        make_plan(bundle.read_config([], []))


def test_two_configs_of_ours_are_refused():
    for name in ("config.yaml", "config.yml"):
        Path(name).write_text("trials: 3")
    with pytest.raises(UserError, match="Keep one"):
        bundle.read_config([], [])


def test_snakemake_takes_config_yml_beside_an_unrelated_config_and_braces_in_a_label(tmp_path):
    project = Project(tmp_path, tiny(reduced=LABEL))
    Path("config.yaml").rename("config.yml")
    Path("config.yaml").write_bytes(UNRELATED[0])
    assert project.run("--dry-run")["figures"] == 1 and "results/tiny/" in project.output


@pytest.mark.parametrize("name", ["config.yaml", "other.yaml"])
def test_snakemake_is_not_given_a_config_in_another_encoding(tmp_path, name):
    project = Project(tmp_path)
    Path(name).write_bytes("reduced: café".encode("latin-1"))
    project.run(*["--configfile", name] * (name == "other.yaml"), status=2)
    assert f"{name} is not UTF-8" in project.output and "Traceback" not in project.output


def test_braces_in_the_stores_path_are_refused(tmp_path):
    project = Project(tmp_path, tiny() | {"store": "store{1}"})
    project.run(status=2)
    assert "Give `store` a path without any" in project.output


def test_a_label_stays_text_in_snakemakes_report(tmp_path):
    launch = object.__new__(Launch)
    launch.plan = plan_of(tmp_path, **tiny(reduced=LABEL))
    (shown,) = re.findall("<p>(.*)</p>", publish_parts(launch.caption({}), writer="html")["body"])
    assert "<" not in shown and html.unescape(shown).endswith(f", {LABEL}.")


def test_a_tilde_is_the_home_folder_only_where_a_shell_would_say_so(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("mine.py").write_text("MEASURES = ['mine']\ndef compute(case): ...\n")
    paths = {"store": "~/kept", "results": "~draft", "measure_files": ["~/mine.py"]}
    plan = plan_of(tmp_path, **tiny(measures=["mine"]), **paths)
    assert (plan.store.root, plan.results) == (tmp_path / "kept", Path("~draft/tiny"))
    assert "mine" in plan.studies["tiny"].measures
