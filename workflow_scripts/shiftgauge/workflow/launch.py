"""What the Snakefile does as it is read: plan, or pick up the plan of the submitting process."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from shiftgauge.errors import UserError
from shiftgauge.files import digest
from shiftgauge.fingerprint import PACKAGE
from shiftgauge.workflow import machine
from shiftgauge.workflow.graph import Graph
from shiftgauge.workflow.plan import Plan
from shiftgauge.workflow.planner import make_plan

PLAN = "SHIFTGAUGE_PLAN"  # cluster jobs inherit it, so they neither plan again nor see later edits


class Launch:
    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        try:
            if workflow.is_main_process:
                self._plan(workflow, config)
            else:
                self.plan = Plan.load(Path(os.environ[PLAN]))
                self.graph = Graph(self.plan)
        except UserError as error:
            print(f"shiftgauge: {error}", file=sys.stderr)
            raise SystemExit(2) from None
        python = shlex.quote(sys.executable)
        if any(m.name == "CONDA" for m in workflow.deployment_settings.deployment_method):
            python = f"PYTHONPATH={shlex.quote(str(self._package_alone()))} python"
        command = f"{python} -m shiftgauge.workflow {shlex.quote(os.environ[PLAN])}"
        self.command = command.replace("{", "{{").replace("}", "}}")

    def _plan(self, workflow: Any, config: dict[str, Any]) -> None:
        # The executor is not known yet, but a cluster's needs --jobs where a local one has --cores.
        cluster = workflow.resource_settings.nodes is not None and bool(shutil.which("sbatch"))
        self.plan = make_plan(config, cluster)
        self.graph = Graph(self.plan)
        self.graph.forget_what_is_gone()
        os.environ[PLAN] = str(self.plan.save())
        on_gpu = any(planned.study.device == "cuda" for planned in self.plan.studies.values())
        if on_gpu and not cluster and "gpu" not in workflow.global_resources:
            workflow.register_resource("gpu", max(1, machine.gpus()))
        for planned in self.plan.studies.values():
            for run, reason in planned.left_out.items():
                print(f"Left out {run}: {reason}", file=sys.stderr)

    def _package_alone(self) -> Path:
        """A folder that gives a conda environment this package and none of its neighbours."""
        folder = self.plan.store.root.absolute() / "jobs/code" / digest(str(PACKAGE))
        if not (folder / PACKAGE.name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / PACKAGE.name).symlink_to(PACKAGE)
        return folder

    def start(self) -> None:
        self.graph.claim()
        models = sum(len(shard.models) for shard in self.plan.shards.values())
        print(f"Study {self.plan.name}: {models:,} models. {self.plan.label}", file=sys.stderr)
