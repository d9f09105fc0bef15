# The results are made in the store. Only then do they replace results/<study>/, as a whole.


rule example:
    output:
        launch.output("example"),
    log:
        launch.log("example"),
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        launch.command("example")


rule gather:
    input:
        launch.inputs("gather"),
    output:
        launch.staged(layout.GATHERED),
    log:
        launch.log("gather"),
    benchmark:
        launch.log("gather", "tsv")
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        launch.command("gather")


rule tables:
    input:
        launch.inputs("tables"),
    output:
        launch.output("tables"),
        launch.staged(layout.table_files(EXPERIMENT)),
    log:
        launch.log("tables"),
    benchmark:
        launch.log("tables", "tsv")
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        launch.command("tables")


rule figures:
    input:
        launch.inputs("figures"),
    output:
        launch.output("figures"),
        launch.staged(layout.figure_files(EXPERIMENT)),
    log:
        launch.log("figures"),
    benchmark:
        launch.log("figures", "tsv")
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        launch.command("figures")


rule publish:
    input:
        launch.inputs("publish"),
        launch.staged(layout.files(EXPERIMENT)),
    output:
        [published(name) for name in layout.files(EXPERIMENT)],
    log:
        launch.log("publish"),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        label=launch.caption,
    shell:
        launch.command("publish")
