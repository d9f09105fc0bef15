import os
import shutil
import sys
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from project import Project, tiny

NAMESPACES = [
    "unshare",
    "--mount",
    "--net",
    "--uts",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
]


@pytest.mark.skipif(
    not os.environ.get("SHIFTGAUGE_SLURM"), reason="set SHIFTGAUGE_SLURM=1, as root"
)
def test_a_study_on_slurm_survives_a_cancelled_job_and_matches_a_local_run(tmp_path):
    config = tiny(training={"steps": 1200}, measures=["jacobian"], save_seconds=0.2)
    local, cluster = (Project(tmp_path / name, config) for name in ("local", "cluster"))
    local.run()
    assert shutil.which("slurmctld"), "install slurmctld, slurmd, slurm-client and munge"
    with tempfile.TemporaryDirectory() as state:  # a short path: it holds a socket
        script = str(Path(__file__).with_name("slurm.py"))
        cluster.command = [*NAMESPACES, sys.executable, script, state, *cluster.command]
        cluster.run(
            "--forceall",  # a retry resumes even so
            "--profile",
            "slurm",
            "--slurm-init-seconds-before-status-checks=1",
            "--seconds-between-status-checks=1",
        )
        cancelled = Path(state, "cancelled").stat().st_mtime_ns
    assert cluster.log.count("submitted with SLURM jobid") == 6
    assert "mem_mb=2000" in cluster.log  # the retry asks for more
    first, second = sorted(cluster.files().values())
    assert first < cancelled < second
    log = cluster.job_logs("train")
    assert "Training 1 of 2" in log and "Resuming" in log
    pd.testing.assert_frame_equal(cluster.table(), local.table(), check_exact=True)
