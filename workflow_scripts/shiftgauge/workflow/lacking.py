"""What a shard's checkpoints still lack. A pruned model is trained again only if it must be."""

from shiftgauge.files import read_json
from shiftgauge.measures.evaluate import Result
from shiftgauge.workflow.forcing import note_of
from shiftgauge.workflow.graph import Graph, Job
from shiftgauge.workflow.origins.base import Record
from shiftgauge.workflow.plan import Model, View
from shiftgauge.workflow.store import Store
from shiftgauge.workflow.stored_outputs import is_current
from shiftgauge.workflow.stored_values import StoredValues, key_of


def record_of(store: Store, model: Model, step: int) -> Record:
    return read_json(store.record(model.id, step, model.checked_against))


class Lacking:
    def __init__(self, graph: Graph, key: str, forced: set[Job]) -> None:
        self.graph, self.plan, self.key, self.forced = graph, graph.plan, key, forced
        self.shard = graph.plan.shards[key]
        self.origin = graph.origins[self.shard.study]

    def _is_forced(self, job: Job) -> bool:
        return job in self.forced or note_of(job).exists()

    def _stored(self, name: str, model: Model, step: int, view: View) -> Result | None:
        """A family's result if it is surely there. One of a pool depends on other shards too."""
        planned = self.origin.planned
        family, used = planned.families[name].family, {}
        for measure in family.uses:
            other = next(n for n, f in planned.families.items() if measure in f.family.measures)
            if (result := self._stored(other, model, step, view)) is None:
                return None
            used[measure] = result[measure]
        if "pool" in family.needs:
            return None
        key = key_of(planned, self.shard, view, [record_of(self.plan.store, model, step)], [used])
        return StoredValues(self.origin, name, model, step).get(key)

    def _values(self, need: str, model: Model, step: int) -> bool:
        """Whether a family with this among its NEEDS has yet to measure the checkpoint."""
        for job in self.graph.needing(need, self.key):
            own = self.plan.family_jobs[job.subject]
            if own.measures(model, step):
                views = self.plan.views(own, self.shard)
                results = (self._stored(own.family, model, step, view) for view in views)
                if self._is_forced(job) or None in results:
                    return True
        return False

    def wants_features(self, model: Model, step: int, record: Record) -> bool:
        if self.origin.study.keeps_features:
            return True
        return not record["unusable"] and self._values("features", model, step)

    def outputs(self, model: Model, step: int, record: Record) -> bool:
        """Whether the checkpoint needs a forward pass."""

        def lacks(kind: str) -> bool:
            path = self.plan.store.outputs(model.id, step, kind, self.shard.outputs)
            return not is_current(path, record)

        return lacks("logits") or (lacks("features") and self.wants_features(model, step, record))

    def weights(self, model: Model, step: int, record: Record | None) -> bool:
        """Whether the checkpoint has to exist."""
        if record is None or self.origin.study.keeps_checkpoints:
            return True
        if record["unusable"]:
            return False
        if self._is_forced(self.graph.forwards[self.key]) or self.outputs(model, step, record):
            return True
        return self._values("model", model, step)
