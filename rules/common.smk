# The plan, and what all rules share. Most outputs only mark a job as done: the work itself is
# kept in the store, where Snakemake never deletes it.

from pathlib import Path

from shiftgauge.analysis import layout
from shiftgauge.workflow.launch import Launch

launch = Launch(workflow, config)
launch.show_progress()
EXPERIMENT = launch.plan.experiment
ENVIRONMENT = "../envs/shiftgauge.yaml"


def published(name):
    """A file of the results folder. It stays until its successor is whole, and may be in --report."""
    file, path = update(launch.result(name)), Path(name)
    if path.suffix == ".csv":
        return report(file, category="Tables", labels={"table": path.stem})
    if path.suffix == ".png":
        return report(file, "caption.rst", category="Figures", labels={"figure": path.stem})
    return report(file, category="Findings") if name == "report.html" else file


wildcard_constraints:
    dataset="[^/]+",
    condition="[^/]+",
    family="[^/]+",


onstart:
    launch.start()
