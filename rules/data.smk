"""Downloads happen on the submitting host: compute nodes often have no network."""


rule download:
    localrule: True
    output:
        touch(store.downloaded("{key}")),
    log:
        LOGS / "download/{key}.log",
    conda:
        ENVIRONMENT
    shell:
        job("download")


rule weights:
    localrule: True
    output:
        store.weights("{key}"),
    log:
        LOGS / "weights/{key}.log",
    conda:
        ENVIRONMENT
    shell:
        job("weights")


rule decode:
    localrule: True
    input:
        lambda wildcards: ancient(graph.decode_inputs(wildcards.key)),
    output:
        store.environment("{key}"),
    log:
        LOGS / "decode/{key}.log",
    conda:
        ENVIRONMENT
    shell:
        job("decode")
