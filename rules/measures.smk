# Later stages have priority, so that a study which keeps little never holds much.


rule forward:
    input:
        lambda wildcards: graph.forward_manifest(wildcards.key),
        lambda wildcards: ancient(graph.forward_data(wildcards.key)),
    output:
        store.forwarded("{key}", "logits"),
        store.forwarded("{key}", "features"),
    log:
        LOGS / "forward/{key}.log",
    priority: 1
    conda:
        ENVIRONMENT
    threads: lambda wildcards: graph.resources("forward", wildcards.key, 1)["threads"]
    resources:
        gpu=asks("forward", "gpu"),
        mem_mb=asks("forward", "mem_mb"),
        runtime=asks("forward", "runtime"),
    shell:
        job("forward")


rule measure:
    input:
        lambda wildcards: graph.measure_inputs(wildcards.key),
        lambda wildcards: ancient(graph.measure_data(wildcards.key)),
    output:
        store.measured("{family}", "{key}"),
    log:
        LOGS / "measure/{family}/{key}.log",
    priority: 2
    conda:
        ENVIRONMENT
    threads: lambda wildcards: graph.resources("measure", wildcards.key, 1)["threads"]
    resources:
        gpu=asks("measure", "gpu"),
        mem_mb=asks("measure", "mem_mb"),
        runtime=asks("measure", "runtime"),
    shell:
        job("measure")


rule prune:
    input:
        lambda wildcards: graph.prune_inputs(wildcards.key),
    output:
        touch(store.pruned("{key}")),
    log:
        LOGS / "prune/{key}.log",
    priority: 3
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        job("prune")
