"""What the Snakefile does as it is read: plan, or pick up the plan of the submitting process."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from shiftgauge.errors import UserError
from shiftgauge.files import digest
from shiftgauge.fingerprint import PACKAGE
from shiftgauge.workflow import bundle, machine
from shiftgauge.workflow.graph import Graph
from shiftgauge.workflow.plan import Plan
from shiftgauge.workflow.planner import make_plan

PLAN = "SHIFTGAUGE_PLAN"  # cluster jobs inherit it, so they neither plan again nor see later edits


def config_paths(workflow: Any) -> list[Path]:
    """The config files for Snakemake to merge. A cluster job has its plan, and needs none."""
    with bundle.exit_on_mistake():
        return bundle.config_paths() if workflow.is_main_process else []


class Launch:
    def __init__(self, workflow: Any, config: dict[str, Any]) -> None:
        with bundle.exit_on_mistake():
            if workflow.is_main_process:
                self._plan(workflow, config)
            else:
                self.plan = Plan.load(Path(os.environ[PLAN]))
                self.graph = Graph(self.plan)
        python = shlex.quote(sys.executable)
        if any(m.name == "CONDA" for m in workflow.deployment_settings.deployment_method):
            python = f"PYTHONPATH={shlex.quote(str(self._package_alone()))} python"
        command = f"{python} -m shiftgauge.workflow {shlex.quote(os.environ[PLAN])}"
        self.command = command.replace("{", "{{").replace("}", "}}")

    def _plan(self, workflow: Any, config: dict[str, Any]) -> None:
        # The executor is not known yet, but a cluster's needs --jobs where a local one has --cores.
        cluster = workflow.resource_settings.nodes is not None and bool(shutil.which("sbatch"))
        self.plan = make_plan(config, cluster)
        for key, path in {"store": self.plan.store.root, "results": self.plan.results}.items():
            if set("{}") & set(str(path)):
                raise UserError(
                    f"Snakemake reads the braces in {path} as a wildcard. Give `{key}` a path "
                    "without any; a link to that folder will do."
                )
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

    def caption(self, wildcards: object) -> str:
        """The study's label as plain reStructuredText. A function, so that braces are text too."""
        return re.sub(r"([^\w\s]|_)", r"\\\1", " ".join(self.plan.label.split()))

    def start(self) -> None:
        self.graph.claim()
        models = sum(len(shard.models) for shard in self.plan.shards.values())
        print(f"Study {self.plan.name}: {models:,} models. {self.plan.label}", file=sys.stderr)
