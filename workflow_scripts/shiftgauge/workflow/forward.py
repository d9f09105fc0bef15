"""The forward job: logits and features of each checkpoint of a shard, kept for all families."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from shiftgauge.data.catalogue import require_shared_class
from shiftgauge.errors import UserError
from shiftgauge.files import read_json, write_bytes, write_json
from shiftgauge.progress import progress
from shiftgauge.workflow.graph import KINDS
from shiftgauge.workflow.inputs import Inputs
from shiftgauge.workflow.plan import Plan
from shiftgauge.workflow.planner import forward_code


def _made_from(path: Path) -> str | None:
    """The checksum of the weights behind stored outputs; None if they are absent or damaged."""
    try:
        with safe_open(path, "np") as file:
            return file.metadata()["weights"]
    except (OSError, SafetensorError):
        return None


def read_output(path: Path, part: str) -> np.ndarray:
    try:
        with safe_open(path, "np") as file:
            return file.get_tensor(part)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read {path} ({error}). Delete it and run again.") from error


def forward_shard(plan: Plan, key: str) -> None:
    if forward_code() != plan.forward_code:
        raise UserError("shiftgauge's code changed after this run was planned. Run again.")
    shard, store = plan.shards[key], plan.store
    inputs, records = Inputs(plan, shard), read_json(store.trained(shard.trained))
    if inputs.planned.dataset.kind == "folder" and not inputs.study.domainbed:
        # Planning checks this too, but cannot for a folder that was yet to be downloaded.
        names = inputs.planned.environments
        require_shared_class({n: inputs.environment(n)[0].labels for n in names}, shard.targets)
    with progress(f"forward pass, without {shard.condition}", len(records)) as bar:
        for model, step in shard.checkpoints():
            record = records[f"{model.id}/{step}"]
            paths = {kind: store.outputs(model.id, step, kind, shard.outputs) for kind in KINDS}
            if {_made_from(path) for path in paths.values()} != {record["checksum"]}:
                found: dict[str, dict[str, np.ndarray]] = {kind: {} for kind in KINDS}
                if not record["unusable"]:
                    from shiftgauge.measures.forward_pass import outputs

                    found = outputs(inputs.classifier(model, step), inputs.parts(model, record))
                for kind, path in paths.items():
                    about = {"weights": record["checksum"]}
                    write_bytes(path, safetensors.numpy.save(found[kind], about))
            bar.update()
    for model, step in shard.checkpoints():
        parts = inputs.parts(model, record := records[f"{model.id}/{step}"])
        record["scored"] = [len(parts[f"scoring/{i}"][0]) for i in range(len(shard.targets))]
    for kind in KINDS:
        write_json(store.forwarded(key, kind), records)
