"""The publish job: replace a study's results folder, as a whole, with the one made in the store."""

import json
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from shiftgauge.analysis import layout
from shiftgauge.errors import UserError
from shiftgauge.files import digest, read_json, write_bytes, write_json
from shiftgauge.workflow.config import Study
from shiftgauge.workflow.forcing import Redo
from shiftgauge.workflow.graph import Graph, Job
from shiftgauge.workflow.outdated import STAMP
from shiftgauge.workflow.plan import Plan
from shiftgauge.workflow.store import slug

# These settings say how a study is run, not what it finds.
HOW_IT_RUNS = {"shard_size", "save_seconds", "memory_mb", "minutes", "keep", "threads", "device"}
OURS = {*layout.files("domains"), *layout.files("shifts"), STAMP, ".stamps"}


def _settings(about: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """From a study.json, the settings behind each dataset's results."""
    found = {}
    for dataset, each in about["datasets"].items():
        settings = Study(**each["study"]).model_dump(mode="json", exclude={"extends", "combines"})
        settings["settings"] = each["settings"]
        found[dataset] = {key: value for key, value in settings.items() if key not in HOW_IT_RUNS}
    return found


def _differences(old: Any, new: Any, name: str = "") -> list[str]:
    """The names of settings with other values. A newer version's further settings do not count."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [name]
    return [found for key in old if key in new for found in _differences(old[key], new[key], key)]


def _config_for(plan: Plan, settings: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """A config that gives these settings. At the top level, they win over any study's own."""
    first, *others = settings.values()
    shared = {key: value for key, value in first.items() if all(o[key] == value for o in others)}
    parts = {f"{plan.name} {number}": own for number, own in enumerate(settings.values(), 1)}
    studies = parts | {plan.name: {"combines": list(parts)}} if others else {}
    paths = {"store": str(plan.store.root), "results": str(plan.results.parent)}
    return {"study": plan.name, **paths, "studies": studies, **shared}


def _note_on_replaced(graph: Graph) -> str:
    """Says so if the folder holds results of other settings, and how to get them back."""
    plan, new = graph.plan, _settings(read_json(graph.staging / "study.json"))
    try:
        old = _settings(read_json(plan.results / "study.json"))
    except (OSError, ValueError, KeyError):
        return ""
    changed = set(_differences(old, new)) - {"reduced", "protocol"}
    changed |= {"dataset"} if old.keys() != new.keys() else set()
    if not changed:
        return ""
    config = _config_for(plan, old)
    path = graph.store.results / f"{slug(plan.name)}-{digest(config)[:8]}.json"
    write_bytes(path, json.dumps(config, indent=1).encode())
    return (
        f"This replaced results of other settings ({', '.join(sorted(changed))}). To bring them "
        f"back from the store:\n  shiftgauge run --configfile {shlex.quote(str(path))}\n"
    )


def _copy_users_files(folder: Path, into: Path) -> None:
    def ours(inside: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(inside, name).relative_to(folder).as_posix() in OURS]

    if folder.is_dir():
        shutil.copytree(folder, into, symlinks=True, ignore=ours, dirs_exist_ok=True)


def _replace(folder: Path, graph: Graph) -> None:
    new, old = (folder.with_name(f".{folder.name}.{age}") for age in ("new", "old"))
    shutil.rmtree(new, ignore_errors=True)
    for earlier in (old, folder):  # a kill between the two renames below leaves `old`
        _copy_users_files(earlier, new)
    for name in layout.files(graph.plan.experiment):
        (new / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(graph.staging / name, new / name)
    (new / STAMP).write_text(graph.results_key)
    shutil.rmtree(old, ignore_errors=True)
    with suppress(FileNotFoundError):
        folder.rename(old)
    new.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def run(graph: Graph, job: Job, redo: Redo, forced: set[Job]) -> None:
    plan, note = graph.plan, _note_on_replaced(graph)
    try:
        _replace(plan.results.resolve(), graph)
    except OSError as error:
        raise UserError(
            f"Could not write {plan.results}: {error}. Free some space or fix the permissions, "
            "then run again; the earlier results are kept."
        ) from error
    # From here on, the study needs only what this plan does.
    write_json(plan.claim, plan.kept_models())
    for other in set((path := plan.path).parent.glob("[!.]*.json")) - {path}:
        other.unlink(missing_ok=True)
    findings = (plan.results / layout.FINDINGS).read_text("utf-8").rstrip()
    print(f"\n{findings}\n\n{note}The report is {job.output}")
