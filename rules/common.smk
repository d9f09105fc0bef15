# The plan, and what every rule shares.

from shiftgauge.analysis import layout
from shiftgauge.workflow.launch import Launch

launch = Launch(workflow, config)
plan, graph, store = launch.plan, launch.graph, launch.plan.store
RESULTS = plan.results
LOGS = Path("logs")
ENVIRONMENT = Path(workflow.basedir, "envs", "shiftgauge.yaml")


def job(stage, key="{wildcards.key:q}"):
    """The command of a stage. `python -m shiftgauge.workflow` runs the same without Snakemake."""
    return f"{launch.command} {stage} {key} 2>&1 | tee {{log:q}}"


def asks(stage, resource):
    """What a job asks of the scheduler. Memory and time grow with each attempt."""
    return lambda wildcards, attempt: graph.resources(stage, wildcards.key, attempt)[resource]


wildcard_constraints:
    key="[0-9a-f]{16}",
    family=r"\w+",


onstart:
    launch.start()
