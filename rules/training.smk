# Checkpoints are not declared outputs, so Snakemake never deletes one. A manifest stands in.


rule train:
    input:
        lambda wildcards: ancient(graph.train_inputs(wildcards.key)),
    output:
        store.trained("{key}"),
    log:
        LOGS / "train/{key}.log",
    priority: 0 if graph.pruning else 4  # the longest jobs first, unless disk space is short
    conda:
        ENVIRONMENT
    threads: lambda wildcards: graph.resources("train", wildcards.key, 1)["threads"]
    resources:
        gpu=asks("train", "gpu"),
        mem_mb=asks("train", "mem_mb"),
        runtime=asks("train", "runtime"),
    shell:
        job("train")
