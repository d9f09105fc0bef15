"""The real Snakemake reruns what a change affects, and nothing else."""

import os
import shutil
import signal
import time

import numpy as np
import pandas as pd
import pytest

from project import VALUES, Project, tiny

pytestmark = pytest.mark.xdist_group("incremental")
NEW_MEASURE = """
MEASURES = ["margin"]

def compute(case, *, scale=1.0):
    from helper import gap

    return {"margin": scale * gap(case.target.logits)}
"""
HELPER = "def gap(z):\n    return (z.max(1) - z.min(1)).mean()\n"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished"), own_code=True)
    jobs = project.run("--cores", "2")
    assert jobs["train"] == 1 and jobs["jacobian"] == 1 and jobs["figures"] == 1
    return project


@pytest.fixture
def project(finished, tmp_path):
    """A copy of the finished study, in another place."""
    shutil.copytree(finished.folder, tmp_path / "copy of it", ignore=shutil.ignore_patterns("code"))
    return Project(tmp_path / "copy of it", own_code=True)


def test_a_second_run_does_nothing(finished):
    assert not finished.run()
    assert "Nothing to be done" in finished.output


def test_comments_touches_and_a_lost_snakemake_folder_rerun_nothing(project):
    project.edit("measures/families/jacobian.py", "def norms(", "# A comment.\n\n\ndef norms(")
    project.edit("measures/families/entropy.py", '"""Predictive', '"""Reworded predictive')
    project.edit("training/trainer.py", "import math\n", "import math  # a comment\n")
    for path in (project.folder / "code").rglob("*"):
        path.touch()
    shutil.rmtree(project.folder / ".snakemake")
    assert not project.run()


def test_a_new_measure_file_runs_only_itself(project):
    before = project.files("*.safetensors") | project.files("values/*")
    (project.package / "measures/families/top.py").write_text(
        'MEASURES = ["top"]\ndef compute(case):\n    return {"top": case.target.logits.max()}\n'
    )
    jobs = project.run("--config", "measures=entropy_target,jacobian,confidence,top")
    assert jobs.keys() == {"top", "gather", "tables", "figures", "all"}
    assert before.items() <= (project.files("*.safetensors") | project.files("values/*")).items()
    assert "top" in (project.folder / "results/tiny/tables/leaderboard.csv").read_text()


def test_edits_rerun_just_the_affected_families(project):
    project.configure(tiny(settings={"jacobian": {"samples": 9}}))
    assert project.costly() == {"jacobian"}
    project.configure(tiny())
    assert not project.run("--dry-run")
    project.edit("measures/helpers/calibration.py", "range(100)", "range(99)")
    assert project.costly() == {"confidence"}
    project.edit("measures/families/entropy.py", "float(-(", "float(-2 * (")
    old = project.table().query("measure == 'entropy_target'")["value"]
    assert project.run(VALUES).keys() == {"entropy", "confidence", "gather"}
    np.testing.assert_allclose(
        project.table().query("measure == 'entropy_target'")["value"], 2 * old
    )


def test_a_users_own_measure_and_its_helper_are_fingerprinted(project):
    (project.folder / "margin.py").write_text(NEW_MEASURE)
    (project.folder / "helper.py").write_text(HELPER)
    project.configure(tiny(measures=["margin"]) | {"measure_files": ["margin.py"]})
    assert project.run(VALUES).keys() == {"margin", "gather"}
    old = project.table().query("measure == 'margin'")["value"]
    (project.folder / "helper.py").write_text(HELPER.replace("return", "return 3 *"))
    assert project.run(VALUES).keys() == {"margin", "gather"}
    np.testing.assert_allclose(project.table().query("measure == 'margin'")["value"], 3 * old)


def test_an_edit_to_the_analysis_redoes_only_the_presentation(project):
    project.edit("analysis/scoring.py", "50, 0.7, 30", "40, 0.7, 30")
    assert project.run("--dry-run").keys() == {"tables", "figures", "all"}


def test_more_trials_train_only_the_new_models_and_fewer_show_fewer(project):
    before, values = project.files() | project.files("values/*"), project.table()
    project.run(VALUES, "--config", "trials=3")
    assert "Training 1 of 3 models" in project.output
    assert before.items() < (project.files() | project.files("values/*")).items()
    assert len(project.table("models")) == 3
    assert project.run(VALUES).keys() == {"gather"}
    pd.testing.assert_frame_equal(project.table(), values)


def test_a_checkpoint_deleted_by_hand_is_trained_again(project):
    (lost, *kept), values = project.files(), project.files("values/*")
    content, times = lost.read_bytes(), project.files()
    lost.unlink()
    project.run()
    assert lost.read_bytes()[-10_000:] == content[-10_000:]
    assert all(project.files()[path] == times[path] for path in kept)
    assert project.files("values/*") == values  # the same weights, so the same values


def test_replaced_weights_leave_no_value_of_the_old_ones(project):
    first, second = project.files()
    shutil.copyfile(first, second)
    project.run(VALUES)
    assert (project.table().groupby(["target", "measure"])["value"].nunique() == 1).all()


def test_a_damaged_checkpoint_is_named_and_costs_nothing_else(project):
    damaged, other = project.files()
    written = damaged.stat()
    damaged.write_bytes(damaged.read_bytes()[:-8] + b"garbage!")
    os.utime(damaged, ns=(written.st_atime_ns, written.st_mtime_ns))  # as a failing disk leaves it
    before = project.files("values/*") | {other: project.files()[other]}
    project.run(VALUES, "--config", "measures=path_norm", status=1)
    assert f"{damaged.relative_to(project.folder)} is damaged" in project.output
    assert before.items() <= (project.files("values/*") | project.files()).items()


def test_values_do_not_depend_on_cores_or_shard_size(finished, tmp_path):
    other = Project(tmp_path)
    assert other.run(VALUES, "--cores", "1", "--config", "shard_size=1")["train"] == 2
    for name in ("measures", "control"):
        pd.testing.assert_frame_equal(other.table(name), finished.table(name), check_exact=True)


def test_keeping_less_deletes_checkpoints_but_none_that_another_study_keeps(project):
    config = tiny(keep=["logits"], trials=3)
    config["studies"]["lean"] = config["studies"].pop("tiny")
    project.configure(config | {"study": "lean"})
    shared = project.files()
    project.run()
    assert project.files() == shared and not project.files("features-*")
    assert not project.run()
    assert project.costly("--config", "measures=cot") == {"cot", "prune"}
    assert project.costly("--config", "measures=mixup") >= {"train", "mixup", "prune"}


def test_a_killed_run_resumes_with_every_finished_model_kept(tmp_path):
    project = Project(
        tmp_path, tiny(training={"steps": 500}, measures=["entropy"], save_seconds=0.1)
    )
    process, deadline = project.start(VALUES), time.monotonic() + 300
    while not (
        (kept := project.files())
        and project.files("resume.*").keys() - {p.with_name("resume.safetensors") for p in kept}
    ):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert len(project.files()) == 1
    project.run("--unlock")
    project.run(VALUES)
    assert "Training 1 of 2 models" in project.output and "Resuming" in project.output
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
