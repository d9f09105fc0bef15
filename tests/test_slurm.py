"""On a real, private Slurm. test_cluster.py has the choice of partition in more detail."""

import os
import re
import shutil
import subprocess
import time

import pandas as pd
import pytest

import slurm
from project import ROOT, Project, photos, write_images, write_program

pytestmark = [
    pytest.mark.skipif(
        not os.environ.get("SHIFTGAUGE_SLURM"), reason="set SHIFTGAUGE_SLURM=1, as root"
    ),
    pytest.mark.xdist_group("slurm"),
]
# The real workflow, but with no long waits between status checks, and perhaps with stand-in jobs.
SNAKEFILE = """
import asyncio
from shiftgauge.workflow import cluster, launch, slurm_executor

slurm_executor.Executor.sleep = lambda self: asyncio.sleep(0.5)
if {stand_in!r}:
    real = launch.Launch.command
    launch.Launch.command = lambda self, stage: (
        {stand_in!r} + "; touch {{output}}" if stage in cluster.SUBMITTED else real(self, stage)
    )

include: "{root}/Snakefile"
"""
PRE_EMPT = "sbatch --partition=urgent --nodelist=plain --exclusive --output=/dev/null --wrap=true"
FIRST_TIME = "if mkdir tried; then {}; fi"


@pytest.fixture(scope="module")
def login():
    with slurm.running() as words:
        yield words


class OnSlurm(Project):
    def __init__(self, folder, login, stand_in="", **study):
        super().__init__(folder, photos(**{"measures": ["jacobian"]} | study), preloaded=False)
        write_images(folder / "data/photos", ["one", "two"])
        self.login = login
        self.env["XDG_CONFIG_HOME"] = str(folder / "home")  # with no profile of the user's
        (folder / "Snakefile").write_text(SNAKEFILE.format(stand_in=stand_in, root=ROOT))
        self.shiftgauge = [*login, *self.command[:-1]]
        self.command = [*self.shiftgauge, "run", "all", "--profile=slurm", "--snakefile=Snakefile"]

    def ask(self, command):
        return subprocess.check_output(
            [*self.login, "sh", "-c", command], cwd=self.folder, text=True
        )

    def submitted(self, fields):
        """The rule and these fields of squeue's for each job sent from this folder, in order."""
        rows = self.ask(f"squeue -a -h --states=all --sort=i --format='%Z %k {fields}'")
        return re.findall(rf"^{self.folder} rule_([a-z]+)\S* (.*)", rows, re.M)


def test_a_study_survives_pre_emption_and_matches_a_local_run(tmp_path, login):
    training = {"steps": 800, "batch_size": 16}
    study = {"training": training, "image_size": 28, "save_seconds": 0.2, "measures": ["jacobian"]}
    cluster = OnSlurm(tmp_path, login, **study)
    local = Project(tmp_path / "local", photos(tmp_path / "data/photos", **study))
    local.run()
    workflow = cluster.start("--forceall")  # a retry resumes even so
    while workflow.poll() is None:  # until one model is finished and part of the next is saved
        finished = {path.parent for path in cluster.files()}
        if finished and {p.parent for p in tmp_path.glob("store/models/*/resume.*")} - finished:
            cluster.ask(f"scancel --me --signal=STOP; {PRE_EMPT}")
            break
        time.sleep(0.02)
    stopped = time.time_ns()
    output = workflow.communicate(timeout=300)[0]
    assert workflow.returncode == 0, output
    jobs = cluster.submitted("%T %P %l")
    assert jobs[:2] == [("train", "PREEMPTED cpu 30:00"), ("train", "COMPLETED cpu 30:00")]
    assert len(jobs) == 6
    first, second = sorted(cluster.files().values())
    assert first < stopped < second
    log = cluster.job_logs("train")
    assert "Training 1 of 2" in log and "Resuming" in log
    pd.testing.assert_frame_equal(cluster.table(), local.table(), check_exact=True)


def test_each_job_goes_to_its_kind_of_partition_as_planned(tmp_path, login):
    project = OnSlurm(tmp_path, login, "true", device="auto", training={"precision": "auto"})
    own = "--default-resources", "slurm_partition=gpu", "gpu_model=a100"
    command = [*project.shiftgauge, "plan", "--profile", "slurm", *own]
    shown = subprocess.check_output(command, cwd=tmp_path, env=project.env, text=True)
    assert re.search(r"cuda +bfloat16", shown) and re.search(r"train +1 +1 +1000 +240 +gpu", shown)
    project.run("--dry-run", *own)
    dry = project.output
    project.run("--until", "measure", *own)
    (trained,) = tmp_path.glob("store/jobs/train/*/*/*")
    assert str(trained.relative_to(tmp_path)) in dry
    assert sorted(project.submitted("%P %l")) == [
        ("forward", "gpu 4:00:00"),
        ("measure", "cpu 30:00"),
        ("measure", "cpu 30:00"),
        ("measure", "gpu 4:00:00"),
        ("train", "gpu 4:00:00"),
    ]
    assert project.ask("scontrol show job | grep -c TresPerJob=.*gpu:a100:1").strip() == "3"
    (plan,) = tmp_path.glob("store/studies/*/*.json")  # both made the same one
    assert plan.name in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config memory_mb=64000", r"64000 MB of memory.*gpu is 32000. Lower `memory_mb`"),
        ("--default-resources slurm_partition=reserved", "may not use.*permission denied"),
    ],
)
def test_a_request_that_fits_nowhere_submits_nothing(tmp_path, login, arguments, message):
    project = OnSlurm(tmp_path, login, device="auto")
    project.run(*arguments.split(), status=2)
    assert re.search(message, project.output) and not project.submitted("%T")


def test_sacct_is_used_where_it_works_and_a_retry_stays_within_the_limits(tmp_path, login):
    cancel = FIRST_TIME.format("scancel $SLURM_JOB_ID; sleep 60")
    project = OnSlurm(tmp_path, login, cancel, minutes=20)
    accounts = "squeue -h --states=all -o '%i|%T' | sed 's/CANCELLED/& by 0/' | tee -a asked"
    script = f'case "$*" in *JobIdRaw*) {accounts};; *) exit 1;; esac'
    project.env["PATH"] = write_program(tmp_path, "sacct", script)
    project.run("--until", "train")
    assert "CANCELLED by 0" in (tmp_path / "asked").read_text()
    jobs = project.submitted("%T %l %m")
    assert jobs == [("train", "CANCELLED 20:00 1000M"), ("train", "COMPLETED 30:00 1500M")]


def test_a_job_that_slurm_has_forgotten_is_judged_by_its_outputs(tmp_path, login):
    project = OnSlurm(tmp_path, login, FIRST_TIME.format("exit 1"))
    forgetful = f'{shutil.which("squeue")} "$@" | sed "/COMPLETED/d; /FAILED/d"'
    project.env["PATH"] = write_program(tmp_path, "squeue", forgetful)
    project.run("--until", "train", "--latency-wait=1", "--retries=0")  # the short limit adds some
    assert project.submitted("%T") == [("train", "FAILED"), ("train", "COMPLETED")]


def test_a_job_that_would_never_start_fails(tmp_path, login):
    project = OnSlurm(tmp_path, login, "exit 1")
    too_long = "--set-resources", "train:runtime=attempt*20"
    project.run("--until", "train", "--retries=1", *too_long, status=1)
    assert "status command is not 'sacct'" in project.output  # this Slurm has no accounting
    assert "would never start" in project.output and "PartitionTimeLimit" in project.output
    assert project.submitted("%T") == [("train", "FAILED"), ("train", "CANCELLED")]
