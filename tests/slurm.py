"""A real one-node Slurm on loopback, for one test.

`python slurm.py FOLDER COMMAND...` must start in new mount, network and process namespaces. It
mounts its config over /etc/slurm there, so a real one is never touched, and its daemons go with it.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
JobAcctGatherType=jobacct_gather/none
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ReturnToService=2
KillWait=1
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
"""


def main(folder, *command):
    def sh(*words):
        return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE).stdout

    sh("hostname", "localhost")
    sh("ip", "link", "set", "lo", "up")
    sh("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    for place in ("/etc/slurm", "/run"):
        sh("mount", "-t", "tmpfs", "tmpfs", place)
    Path("/etc/slurm/slurm.conf").write_text(CONFIG.format(folder=folder))
    Path("/etc/slurm/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (key := Path(folder, "munge.key")).write_bytes(os.urandom(128))
    key.chmod(0o400)
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
    subprocess.run(["munged", "--force", f"--socket={folder}/munge.socket", *files], check=True)
    for daemon in ("slurmctld", "slurmd"):
        subprocess.run([daemon], check=True)
    for _ in range(60):
        if "idle" in sh("sinfo", "--noheader", "--format=%T"):
            break
        time.sleep(0.5)

    # Cancel the training job once it has finished one model and saved part of the next.
    workflow, models = subprocess.Popen(command), Path("store/models")
    while workflow.poll() is None:
        finished = {path.parent for path in models.glob("*/step-*")}
        if finished and {path.parent for path in models.glob("*/resume.*")} - finished:
            sh("scancel", "--me")
            Path(folder, "cancelled").touch()
            break
        time.sleep(0.02)
    return workflow.wait()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
