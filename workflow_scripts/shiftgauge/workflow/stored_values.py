"""A family's values for one checkpoint, as the store keeps them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from shiftgauge.errors import UserError
from shiftgauge.files import digest, read_json, write_json
from shiftgauge.measures.evaluate import Result
from shiftgauge.workflow.forcing import Redo
from shiftgauge.workflow.origins.base import Origin, Record
from shiftgauge.workflow.plan import Model, PlannedStudy, Shard, View


def key_of(
    planned: PlannedStudy,
    shard: Shard,
    view: View,
    records: Sequence[Record],
    used: Sequence[Mapping[str, Any]],
) -> str:
    """What one result depends on, beyond its family's key. A pool has several `records`."""
    kind, number = view
    target = shard.targets[number if kind == "target" else 0]
    data = None if kind == "control" else planned.environments[target].key
    weights = [record["checksum"] for record in records]
    return digest(weights, data, used, None if kind == "target" else view)


class StoredValues:
    """A damaged file counts as empty, so its values are computed again."""

    def __init__(self, origin: Origin, family: str, model: Model, step: int) -> None:
        key = origin.planned.families[family].key
        self.path = origin.store.values(model.id, step, family, key)
        self.known: dict[str, Any] = {}
        with suppress(FileNotFoundError, UserError):
            self.known = read_json(self.path)

    def get(self, key: str, redo: Redo = Redo()) -> Result | None:  # noqa: B008 (it is frozen)
        too_old = redo.run and self.known.get(f"{key} redone by") != redo.run
        return None if too_old else self.known.get(key)

    def put(self, key: str, result: Result, redo: Redo) -> None:
        self.known |= {key: result, f"{key} redone by": redo.run} if redo.run else {key: result}
        write_json(self.path, self.known)
