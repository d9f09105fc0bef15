# Downloads happen on the submitting host: compute nodes often have no network.


rule download:
    output:
        touch(store.downloaded("{key}")),
    log:
        LOGS / "download/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        job("download")


rule weights:
    output:
        store.weights("{key}"),
    log:
        LOGS / "weights/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        job("weights")


rule decode:
    input:
        lambda wildcards: ancient(graph.decode_inputs(wildcards.key)),
    output:
        store.environment("{key}"),
    log:
        LOGS / "decode/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    shell:
        job("decode")
