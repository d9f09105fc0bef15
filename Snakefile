# shiftgauge: data → training → measures → tables and figures. See README.md.

from shiftgauge.workflow.launch import config_paths

for path in config_paths(workflow):  # the defaults, then your own config.yaml or config.yml

    configfile: path


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/training.smk"
include: "rules/measures.smk"
include: "rules/results.smk"


rule all:
    default_target: True
    input:
        launch.result("report.html"),
