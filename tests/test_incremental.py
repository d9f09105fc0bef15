"""The real Snakemake reruns what a change affects, and nothing else."""

import os
import re
import shlex
import shutil
import signal
import time

import numpy as np
import pandas as pd
import pytest

from project import PRESENTING, ROOT, Project, photos, write_images

FAMILIES = {"source_error", "target_error", "entropy", "jacobian"}
NOTHING, EVERYTHING = (0, 0, set()), (2, 2, FAMILIES)
NEW_MEASURE = """
MEASURES = ["margin"]

def compute(case, *, scale=1.0):
    from helper import gap

    return {"margin": scale * gap(case.target.logits)}
"""
HELPER = "def gap(z):\n    return (z.max(1) - z.min(1)).mean()\n"


def study(**changes):
    return photos(**{"measures": ["entropy_target", "jacobian"], "control": False} | changes)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Not preloaded, so that its copies run under other hash seeds."""
    project = Project(tmp_path_factory.mktemp("finished"), study(), own_code=True, preloaded=False)
    write_images(project.folder / "data/photos")
    assert project.made("--cores", "2") == EVERYTHING
    project.first_output = project.output
    return project


@pytest.fixture
def project(finished, tmp_path):
    """A copy of the finished study, in another place."""
    shutil.copytree(finished.folder, tmp_path / "copy of it", ignore=shutil.ignore_patterns("code"))
    return Project(tmp_path / "copy of it", study(), own_code=True)


def reword_and_touch(project):
    project.edit("measures/families/jacobian.py", "def norms(", "# A comment.\n\n\ndef norms(")
    project.edit("measures/families/entropy.py", '"""Predictive', '"""Reworded predictive')
    for path in (project.folder / "code").rglob("*"):
        path.touch()
    shutil.rmtree(project.folder / ".snakemake")
    assert not project.run("--dry-run")


def reword_messages(project):
    project.edit("errors.py", "Did you mean", "Perhaps you meant")
    project.edit("measures/classifier.py", "must return logits", "has to give logits")
    assert not project.run("--dry-run")


def other_shards(project):
    shutil.rmtree(project.folder / "store/jobs")
    return "--config", "shard_size=1"


def edit_the_figures(project):
    project.edit("figures/report.html", "<h2>Figures</h2>", "<h2>Plots</h2>")
    assert project.run("--dry-run").keys() == {"figures", "publish", "all"}


def add_a_family(project):
    (project.package / "measures/families/top.py").write_text(
        'MEASURES = ["top"]\ndef compute(case):\n    return {"top": case.target.logits.max()}\n'
    )
    return "--config", "measures=entropy_target,jacobian,top"


def edit_two_families(project):
    project.edit("measures/families/entropy.py", "float(-(", "float(-2 * (")
    project.configure(study(settings={"jacobian": {"samples": 9}}))


def raised(version):
    return lambda project: project.edit("versions.py", f"{version} = ", f"{version} = 1 + ")


# Each row of the table in docs/workflow.md: how to make the change, and what is then computed.
RERUNS = {
    "Comments, docstrings": (reword_and_touch, NOTHING),
    "A message outside": (reword_messages, NOTHING),
    "The shard size": (other_shards, NOTHING),
    "Analysis or figure code": (edit_the_figures, NOTHING),
    "Add a family": (add_a_family, (0, 0, {"top"})),
    "A family's file or settings": (edit_two_families, (0, 0, {"entropy", "jacobian"})),
    "A helper": (
        lambda p: p.edit("measures/helpers/contrast.py", "source + 1e-12", "source + 1e-9"),
        (0, 0, {"jacobian"}),
    ),
    "`target_size`": (lambda p: ("--config", "target_size=3"), (0, 0, FAMILIES)),
    "`samples` or `seed`": (lambda p: ("--config", "seed=1"), (0, 2, FAMILIES)),
    "More trials": (lambda p: ("--config", "trials=3"), (1, 1, FAMILIES)),
    "A training setting": (lambda p: ("--config", "steps=5"), EVERYTHING),
    "Delete a checkpoint": (lambda p: min(p.files()).unlink(), (1, 0, set())),
    "Replace a checkpoint": (lambda p: shutil.copyfile(*p.files()) and None, (0, 1, FAMILIES)),
    "What `data/splits.py` does": (
        lambda p: p.edit("data/splits.py", "seed_of(key, split)", "seed_of(split, key)"),
        EVERYTHING,
    ),
    "Raise `DATA_VERSION`": (raised("DATA_VERSION"), EVERYTHING),
    "Raise `TRAINING_VERSION`": (raised("TRAINING_VERSION"), EVERYTHING),
    "Raise `FORWARD_VERSION`": (raised("FORWARD_VERSION"), (0, 2, FAMILIES)),
    "Raise `CASE_VERSION`": (raised("CASE_VERSION"), (0, 0, FAMILIES)),
    "Nothing, but give `-R measure`": (lambda p: ("-R", "measure"), (0, 0, FAMILIES)),
    "Nothing, but give `-R forward`": (lambda p: ("-R", "forward"), (0, 2, FAMILIES)),
    "Nothing, but give `-F`": (lambda p: ("-F",), EVERYTHING),
}
SECTION = (ROOT / "docs/workflow.md").read_text().split("## What reruns")[1].split("\n## ")[0]
ROWS = re.findall(r"^\| (.+) \| (.+) \| (.+) \| (.+) \|$", SECTION, re.M)[1:]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row[0])
def test_the_table_of_what_reruns(project, row):
    ((change, expected),) = (RERUNS[start] for start in RERUNS if row[0].startswith(start))
    assert project.made("gather", *change(project) or ()) == expected
    for cell, made, of_all in zip(row[1:], expected, EVERYTHING, strict=True):
        assert (cell == "None") == (not made) and (cell != "All" or made == of_all)


def test_a_run_prints_a_line_per_stage_and_the_findings_and_a_second_does_nothing(finished):
    lines = finished.first_output.splitlines()
    assert len(lines) < 30 and sum(line.startswith("measure ") for line in lines) == 1
    assert (finished.folder / "results/tiny/findings.txt").read_text() in finished.first_output
    assert "The report is results/tiny/report.html" in lines
    assert not finished.run() and "Nothing to be done" in finished.output


def test_jobs_logs_and_benchmarks_have_readable_names(finished):
    assert {
        path.suffix for path in finished.folder.glob("logs/measure/photos/one/jacobian/1-*")
    } == {
        ".log",
        ".tsv",
    }
    finished.run("--dag")
    assert "family: jacobian" in finished.output and "condition: one" in finished.output
    finished.run("--lint")


def contents(folder):
    files = (path for path in folder.rglob("*") if not {".snakemake", "code"} & set(path.parts))
    return {path: path.is_file() and path.stat().st_mtime_ns for path in files}


def test_a_dry_run_writes_nothing(project, tmp_path):
    min(project.files()).unlink()
    for each, config in ((project, "trials=2"), (Project(tmp_path / "new"), "trials=3")):
        before = contents(each.folder)
        assert "train" in each.costly("--config", config)
        assert "forward" in each.costly("-F")
        assert contents(each.folder) == before


def test_a_users_own_measure_and_its_helper_are_fingerprinted(project):
    (project.folder / "margin.py").write_text(NEW_MEASURE)
    (project.folder / "helper.py").write_text(HELPER)
    project.configure(study(measures=["margin"]) | {"measure_files": ["margin.py"]})
    assert project.run().keys() == {"margin", *PRESENTING}
    old = project.table().query("measure == 'margin'")["value"]
    (project.folder / "helper.py").write_text(HELPER.replace("return", "return 3 *"))
    assert project.run("results/tiny/measures.parquet").keys() - PRESENTING == {"margin"}
    np.testing.assert_allclose(project.table().query("measure == 'margin'")["value"], 3 * old)


def test_one_forced_job_is_computed_alone_and_a_failed_one_loses_nothing(project):
    (project.folder / "noted.py").write_text(
        'MEASURES = ["noted"]\ndef compute(case): return {"noted": float(open("note").read())}\n'
    )
    project.configure(study(measures=["noted"]) | {"measure_files": ["noted.py"]})
    (note := project.folder / "note").write_text("1")
    project.run()
    (output,) = project.folder.glob("store/jobs/measure/*/*/noted/*")
    before = project.files("values/*"), project.table()
    note.write_text("no number")
    project.run("-R", str(output.relative_to(project.folder)), status=1)
    assert "could not convert string to float" in project.output
    assert project.files("values/*") == before[0] and project.table().equals(before[1])
    note.write_text("2")
    assert project.made() == (0, 0, {"noted"})  # the forced job goes on
    assert set(project.table().query("measure == 'noted'")["value"]) == {2}


def test_replaced_results_are_announced_and_can_be_brought_back(project):
    values, own = project.table(), project.folder / "results/tiny/figures/mine.txt"
    own.write_text("notes")
    project.run("--config", "measures=mano", "learning_rate=0.1")
    assert "other settings (learning_rate, measures)" in project.output
    assert "learning rate 0.1," in (project.folder / "results/tiny/report.html").read_text()
    project.configure(study(trials=1))
    command = shlex.split(re.search(r"^  shiftgauge run (.*)", project.output, re.M)[1])
    assert project.made(*command) == NOTHING
    pd.testing.assert_frame_equal(project.table(), values)
    assert own.read_text() == "notes"


def test_damaged_values_are_computed_again(project):
    values = project.table()
    for path in project.folder.glob("store/jobs/measure/*/*/*/*"):
        written = path.stat()
        path.write_bytes(path.read_bytes()[:-20])
        os.utime(path, ns=(written.st_atime_ns, written.st_mtime_ns))
    min(project.files("values/entropy-*")).write_text('{"cut')
    assert project.made("-R", "gather") == (0, 0, {"entropy"})
    pd.testing.assert_frame_equal(project.table(), values)


def test_deleted_data_is_decoded_again_only_when_it_is_needed(project):
    shutil.rmtree(project.folder / "store/data")
    assert not project.run("--dry-run")
    assert project.made("gather", "--config", "measures=mano") == (0, 0, {"mano"})
    assert project.made("gather", "-R", "decode", "--config", "measures=cot") == (0, 0, {"cot"})


def test_a_failure_leaves_the_results_as_they_were(project):
    before = contents(project.folder / "results")
    project.edit("figures/build.py", "def build_figures(", "raise ValueError\ndef build_figures(")
    project.run("--config", "measures=mano", status=1)
    assert contents(project.folder / "results") == before


def test_a_damaged_checkpoint_is_named_and_costs_nothing_else(project):
    damaged, other = project.files()
    written = damaged.stat()
    damaged.write_bytes(damaged.read_bytes()[:-8] + b"garbage!")
    os.utime(damaged, ns=(written.st_atime_ns, written.st_mtime_ns))  # as a failing disk leaves it
    before = project.files("values/*") | {other: project.files()[other]}
    project.run("--config", "measures=path_norm", status=1)
    assert f"{damaged.relative_to(project.folder)} is damaged" in project.output
    assert before.items() <= (project.files("values/*") | project.files()).items()


def test_values_do_not_depend_on_cores_or_shard_size(finished, tmp_path):
    other = Project(tmp_path, study(path=finished.folder / "data/photos"), preloaded=False)
    assert other.run("gather", "--cores", "1", "--config", "shard_size=1")["train"] == 2
    (gathered,) = tmp_path.glob("store/**/measures.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(gathered), finished.table(), check_exact=True)


def test_a_lean_study_trains_only_what_it_must_and_deletes_nothing_of_another(project):
    config = study(keep=["logits"], trials=3)
    config["studies"]["lean"] = config["studies"].pop("tiny")
    project.configure(config | {"study": "lean"})
    shared = project.files()
    project.run()
    assert project.files() == shared and not project.files("features-*")
    assert not project.run()
    assert project.costly("--config", "measures=cot") == {"cot", "prune"}
    for change, trained in (("shard_size=2", 0), ("trials=4", 1), ("measures=mmd", 1)):
        shutil.rmtree(project.folder / "logs")
        project.run("--config", change)
        counts = re.findall(r"Training (\d+)", project.job_logs("train"))
        assert sum(map(int, counts)) == trained and project.files() == shared


def test_gc_shows_then_frees_what_is_superseded_and_no_checkpoint_unasked(project):
    def gc(*words):
        command, project.command = project.command, [*project.command[:-1], "gc"]
        project.run(*words)
        project.command = command

    project.configure(study(trials=1, seed=1))
    shutil.rmtree(project.folder / "store/studies")  # those of the folder that it was copied from
    shutil.rmtree(project.folder / "store/claims")
    project.run()
    before = contents(project.folder)
    gc()
    assert contents(project.folder) == before and "logits and features" in project.output
    gc("--delete")
    assert (len(project.files()), len(project.files("logits-*"))) == (2, 2)
    gc("--delete", "--checkpoints")
    assert (len(project.files()), len(project.files("values/*"))) == (1, len(FAMILIES))
    assert not project.run()


def test_as_a_module_with_a_partial_config_and_a_prefix(finished, tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/workflow.md").read_text(), re.S)[1]
    config = study(path=str(finished.folder / "data/photos")) | {"parents_own_key": 1}
    project = Project(tmp_path)
    (tmp_path / "Snakefile").write_text(re.sub(r"config: .*", f"config: {config}", example))
    project.command = [project.command[0], "-m", "snakemake", "--cores=2"]
    assert project.run()["gauge_train"] == 1
    assert {path.name for path in (tmp_path / "gauge").iterdir()} == {"store", "results", "logs"}
    values = pd.read_parquet(tmp_path / "gauge/results/tiny/measures.parquet")
    pd.testing.assert_frame_equal(values, finished.table())
    assert not project.run()
    (checkpoint, _) = sorted(tmp_path.glob("gauge/store/models/*/step-*"))
    written = checkpoint.stat().st_mtime_ns
    project.run("-R", "gauge_train", "--until", "gauge_train")
    assert checkpoint.stat().st_mtime_ns > written
    assert "conda_env_hash" in project.start("--containerize").communicate()[0]  # it found envs/


@pytest.mark.parametrize("forced", [False, True])
def test_a_killed_run_resumes_with_every_finished_model_kept(tmp_path, forced):
    write_images(tmp_path / "data/photos", ["one", "two"])
    slow = {"training": {"steps": 500, "batch_size": 16}, "image_size": 28}
    project = Project(tmp_path, study(**slow, measures=["entropy"], save_seconds=0.1))
    if forced:
        project.run("--until", "train")
    old, project.preloaded = project.files(), False  # or the signal would not reach the job
    process, deadline = project.start(*["-R", "train"] * forced), time.monotonic() + 300
    project.preloaded = True
    while not (
        (kept := dict(project.files().items() - old.items()))
        and project.files("resume.*").keys() - {p.with_name("resume.safetensors") for p in kept}
    ):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert len(project.files()) == 1 + forced
    project.run("--unlock")
    project.run()
    assert re.search("Training 1 of 2 models\nResuming", project.job_logs("train"))
    assert kept.items() < project.files().items() and not project.files("resume.*")
    assert project.table()["value"].notna().all()


@pytest.mark.parametrize(
    ("setting", "nearest"),
    [
        ("study=quik", "quick"),
        ("trails=3", "trials"),
        ("measures=entropy_tagret", "entropy_target"),
    ],
)
def test_a_misspelling_is_refused_before_any_job(tmp_path, setting, nearest):
    project = Project(tmp_path)
    assert not project.run("--config", setting, status=2)
    assert f"Did you mean '{nearest}'?" in project.output and "Traceback" not in project.output
