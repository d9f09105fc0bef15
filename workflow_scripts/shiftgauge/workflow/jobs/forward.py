"""The forward job: logits and features of each checkpoint of a shard, kept for all families."""

import numpy as np
import safetensors.numpy

from shiftgauge.files import write_bytes
from shiftgauge.progress import progress
from shiftgauge.workflow.forcing import Redo
from shiftgauge.workflow.graph import Graph, Job
from shiftgauge.workflow.lacking import Lacking, record_of

KINDS = ("features", "logits")  # logits last: they show that the pass is done


def run(graph: Graph, job: Job, redo: Redo, forced: set[Job]) -> None:
    shard, store = graph.plan.shards[job.subject], graph.store
    origin, lacking = graph.origins[shard.study], Lacking(graph, job.subject, forced)
    with progress("forward pass", len(shard.checkpoints())) as bar:
        for model, step in shard.checkpoints():
            record = record_of(store, model, step)
            paths = {kind: store.outputs(model.id, step, kind, shard.outputs) for kind in KINDS}
            if not redo.keeps(paths["logits"]) or lacking.outputs(model, step, record):
                found: dict[str, dict[str, np.ndarray]] = {kind: {} for kind in KINDS}
                if not record["unusable"]:
                    found = origin.outputs(shard, model, step, record)
                if not lacking.wants_features(model, step, record):
                    paths.pop("features").unlink(missing_ok=True)
                for kind, path in paths.items():
                    about = {"weights": record["checksum"]}
                    write_bytes(path, safetensors.numpy.save(found[kind], about))
            bar.update()
