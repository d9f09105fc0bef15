"""Results have fixed names. A stamp named by a fingerprint tells when they are out of date."""


rule stamp:
    localrule: True
    output:
        RESULTS / ".stamps/{stage}/{key}",
    params:
        folder=subpath(output[0], parent=True),
    shell:
        "rm -f {params.folder:q}/* && touch {output:q}"


rule example:
    localrule: True
    output:
        store.example("{key}"),
    log:
        LOGS / "example/{key}.log",
    conda:
        ENVIRONMENT
    shell:
        job("example")


rule gather:
    localrule: True
    input:
        graph.gather_inputs(),
        graph.stamp("gather"),
    output:
        [RESULTS / name for name in layout.GATHERED],
    log:
        LOGS / "gather" / f"{plan.name}.log",
    conda:
        ENVIRONMENT
    shell:
        job("gather", key="")


rule tables:
    localrule: True
    input:
        rules.gather.output,
        graph.stamp("tables"),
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
    conda:
        ENVIRONMENT
    shell:
        job("tables", key="")


rule figures:
    localrule: True
    input:
        rules.tables.output,
        graph.stamp("figures"),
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
    params:
        label=plan.label,
    conda:
        ENVIRONMENT
    shell:
        job("figures", key="")
