# A job trains the models of one shard that the store lacks.


rule train:
    input:
        launch.inputs("train"),
    output:
        launch.output("train"),
    log:
        launch.log("train"),
    benchmark:
        launch.log("train", "tsv")
    priority: 0 if launch.graph.jobs["prune"] else 4  # the longest jobs first, unless disk is short
    conda:
        ENVIRONMENT
    threads: launch.asks("train", "threads")
    resources:
        gpu=launch.asks("train", "gpu"),
        mem_mb=launch.asks("train", "mem_mb"),
        runtime=launch.asks("train", "runtime"),
    shell:
        launch.command("train")
