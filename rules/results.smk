# From the store to results/<study>/.


rule example:
    output:
        store.example("{key}"),
    log:
        LOGS / "example/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        job("example")


rule gather:
    input:
        graph.gather_inputs(),
        lambda wildcards: graph.if_stale("gather"),
    output:
        [RESULTS / name for name in layout.GATHERED],
    log:
        LOGS / "gather" / f"{plan.name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        job("gather", key="")


rule tables:
    input:
        rules.gather.output,
        lambda wildcards: graph.if_stale("tables"),
    output:
        [
            report(RESULTS / f"tables/{name}.csv", category="Tables", labels={"table": name})
            for name in layout.tables(plan.experiment)
        ],
        expand(
            RESULTS / "tables/{name}.{end}", name=layout.tables(plan.experiment), end=["md", "tex"]
        ),
        RESULTS / layout.ALL_TABLES,
    log:
        LOGS / "tables" / f"{plan.name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        job("tables", key="")


rule figures:
    input:
        rules.tables.output,
        lambda wildcards: graph.if_stale("figures"),
    output:
        [
            report(
                RESULTS / f"figures/{name}.png",
                caption="caption.rst",
                category="Figures",
                labels={"figure": name},
            )
            for name in layout.figures(plan.experiment)
        ],
        expand(RESULTS / "figures/{name}.pdf", name=layout.figures(plan.experiment)),
        report(RESULTS / "report.html", category="Findings"),
    log:
        LOGS / "figures" / f"{plan.name}.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        label=launch.caption,
    shell:
        job("figures", key="")
