# shiftgauge: data → training → measures → tables and figures. See README.md.

from pathlib import Path


configfile: Path(workflow.basedir, "config.yaml")


if Path("config.yaml").exists():  # your own, when run from another folder

    configfile: "config.yaml"


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/training.smk"
include: "rules/measures.smk"
include: "rules/results.smk"


rule all:
    default_target: True
    input:
        RESULTS / "report.html",
        graph.pruned(),
