"""Each stage's entry point. Imports are local, so that a job loads only what it uses."""

from collections.abc import Callable, Iterable
from pathlib import Path

from shiftgauge.errors import UserError, unknown
from shiftgauge.files import read_json, write_json
from shiftgauge.workflow.graph import Graph
from shiftgauge.workflow.plan import Plan


def download(graph: Graph, key: str) -> None:
    from shiftgauge.data.download import download

    download(*graph.downloads[key])


def weights(graph: Graph, key: str) -> None:
    from shiftgauge.models.pretrained import fetch

    planned = graph.weights[key]
    source = planned.study.network.weights
    if not graph.store.weights(key).exists():
        file = None if source == "hub" else Path(source).expanduser()
        fetch(planned.architecture, file, graph.store.weights(key))


def decode(graph: Graph, key: str) -> None:
    from shiftgauge.data import cache
    from shiftgauge.data.hashes import Hashes

    environment, hashes = graph.environments[key], Hashes(graph.store.hashes)
    if graph.store.environment(key).exists():
        return
    if environment.identified(hashes).key != key:
        raise UserError(f"The files of '{environment.name}' changed after planning. Run again.")
    cache.write(graph.store.environment(key), *environment.open(hashes), environment.window(hashes))


def train(graph: Graph, key: str) -> None:
    from shiftgauge.workflow.train import train_shard

    train_shard(graph.plan, graph.training[key])


def forward(graph: Graph, key: str) -> None:
    from shiftgauge.workflow.forward import forward_shard

    forward_shard(graph.plan, key)


def measure(graph: Graph, key: str) -> None:
    from shiftgauge.workflow.measure import measure_job

    measure_job(graph.plan, key)


def prune(graph: Graph, key: str) -> None:
    store, shard = graph.store, graph.plan.shards[graph.pruning[key]]
    keep = graph.plan.studies[shard.study].study.keep
    claimed = {model for file in store.claims.glob("[!.]*.json") for model in read_json(file)}
    for model, step in shard.checkpoints():
        if "features" not in keep:
            store.outputs(model.id, step, "features", shard.outputs).unlink(missing_ok=True)
        if "checkpoints" not in keep and model.id not in claimed:
            store.checkpoint(model.id, step).unlink(missing_ok=True)


def example(graph: Graph, key: str) -> None:
    from shiftgauge.measures.toy_domains import example

    write_json(graph.store.example(key), example())


def gather(graph: Graph, key: str) -> None:
    from shiftgauge.workflow.gather import gather

    with graph.stamping("gather"):
        gather(graph.plan)


def tables(graph: Graph, key: str) -> None:
    from shiftgauge.analysis.build import build_tables

    with graph.stamping("tables"):
        build_tables(graph.plan.results)


def figures(graph: Graph, key: str) -> None:
    from shiftgauge.figures.build import build_figures

    with graph.stamping("figures"):
        build_figures(graph.plan.results)


def jobs(graph: Graph) -> dict[Callable[[Graph, str], None], Iterable[str]]:
    """The stages in order, each with the keys of its jobs."""
    return {
        download: graph.downloads,
        weights: graph.weights,
        decode: graph.environments,
        train: graph.training,
        forward: graph.plan.shards,
        measure: graph.plan.measuring,
        prune: graph.pruning,
        example: filter(None, [graph.plan.example]),
        gather: [""],
        tables: [""],
        figures: [""],
    }


def run(plan: Path, stage: str, key: str | None = None) -> None:
    graph = Graph(Plan.load(plan))
    stages = jobs(graph)
    chosen = [function for function in stages if stage in (function.__name__, "all")]
    if not chosen:
        raise unknown("stage", stage, ["all", *(function.__name__ for function in stages)])
    if key is None and train in chosen:
        graph.claim()
    for function in chosen:
        for each in [key] if key else stages[function]:
            function(graph, each)
