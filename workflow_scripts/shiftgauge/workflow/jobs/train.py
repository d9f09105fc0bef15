"""The train job: make the checkpoints that a shard needs, and keep a record of each."""

from contextlib import suppress

from shiftgauge.errors import UserError
from shiftgauge.files import write_json
from shiftgauge.workflow.forcing import Redo
from shiftgauge.workflow.graph import Graph, Job
from shiftgauge.workflow.lacking import Lacking, record_of
from shiftgauge.workflow.origins.base import Record
from shiftgauge.workflow.upgrade import upgrade


def run(graph: Graph, job: Job, redo: Redo, forced: set[Job]) -> None:
    shard, store = graph.plan.shards[job.subject], graph.store
    origin, lacking = graph.origins[shard.study], Lacking(graph, job.subject, forced)
    upgrade(origin, shard)
    earlier: dict[tuple[str, int], Record] = {}
    for model, step in shard.checkpoints():
        if redo.keeps(store.record(model.id, step, model.checked_against)):
            with suppress(UserError):  # a damaged one is made again
                earlier[model.id, step] = record_of(store, model, step)
    wanted = [
        (m, s) for m, s in shard.checkpoints() if lacking.weights(m, s, earlier.get((m.id, s)))
    ]
    origin.provide(shard, wanted, redo)
    for model, step in shard.checkpoints():
        record = origin.record(shard, model, step, earlier.get((model.id, step)))
        if record != earlier.get((model.id, step)):
            write_json(store.record(model.id, step, model.checked_against), record)
