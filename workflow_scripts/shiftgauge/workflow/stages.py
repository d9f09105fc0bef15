"""Running a plan's jobs. Imports are local, so that a job loads only what it uses."""

import importlib
from pathlib import Path

from shiftgauge.errors import UserError, unknown
from shiftgauge.files import write_bytes, write_json
from shiftgauge.models.architecture import is_hugging_face
from shiftgauge.workflow.forcing import Forced, Redo, redoing
from shiftgauge.workflow.graph import ENDINGS, STAGES, Graph, Job
from shiftgauge.workflow.networks import weights_path
from shiftgauge.workflow.plan import Plan


def download(graph: Graph, job: Job, redo: Redo) -> None:
    """Never replaces a file, even if forced: it may be the user's own."""
    from shiftgauge.data.download import download

    download(*job.subject)


def weights(graph: Graph, job: Job, redo: Redo) -> None:
    architecture, source = job.subject
    if redo.keeps(path := weights_path(graph.store, architecture)):
        return
    if is_hugging_face(architecture.name):
        from shiftgauge.models.encoder import save_copy

        save_copy(architecture.name, path)
    else:
        from shiftgauge.models.pretrained import fetch

        fetch(architecture, None if source == "hub" else Path(source).expanduser(), path)


def decode(graph: Graph, job: Job, redo: Redo) -> None:
    """Also the stage `encode`, which then takes the data through a frozen network."""
    from shiftgauge.data import cache
    from shiftgauge.data.hashes import Hashes

    key, environment, study, encoder = job.subject
    if redo.keeps(path := graph.store.environment(key)):
        return
    hashes = Hashes(graph.store.hashes)
    if environment.identified(hashes).key != environment.key:
        raise UserError(f"The files of '{environment.name}' changed after planning. Run again.")
    opened = environment.dataset.reader.open(environment, hashes)
    if encoder:
        from shiftgauge.device import set_up
        from shiftgauge.models.frozen import Encoded

        device, weights = set_up(study.device, study.threads), weights_path(graph.store, encoder)
        bfloat16 = study.training.precision == "bfloat16"
        opened = opened._replace(images=Encoded(opened.images, encoder, weights, device, bfloat16))
    cache.write(path, opened)


def prune(graph: Graph, job: Job, redo: Redo) -> None:
    store, shard = graph.store, graph.plan.shards[job.subject]
    origin = graph.origins[shard.study]
    claimed = store.claimed(but=graph.plan.claim)
    for model, step in shard.checkpoints():
        if not origin.study.keeps_features:
            store.outputs(model.id, step, "features", shard.outputs).unlink(missing_ok=True)
        path = origin.stored(model, step)
        if path and not origin.study.keeps_checkpoints and model.id not in claimed:
            path.unlink(missing_ok=True)


def example(graph: Graph, job: Job, redo: Redo) -> None:
    from shiftgauge.measures.toy_domains import example

    write_json(job.output, example())


def _forget_other_code(job: Job) -> None:
    """Tables and figures are overwritten in place, so an earlier mark no longer holds."""
    for mark in job.output.parent.glob(f".{job.stage}-*"):
        mark.unlink()


def tables(graph: Graph, job: Job, redo: Redo) -> None:
    from shiftgauge.analysis.build import build_tables

    _forget_other_code(job)
    build_tables(graph.staging)


def figures(graph: Graph, job: Job, redo: Redo) -> None:
    from shiftgauge.figures.build import build_figures

    _forget_other_code(job)
    build_figures(graph.staging)


SMALL = {f.__name__: f for f in (download, weights, decode, prune, example, tables, figures)}
SMALL["encode"] = decode


def run_job(graph: Graph, job: Job, forced: Forced) -> None:
    """The larger stages each have a file in `jobs/`."""
    jobs = forced.jobs(graph)
    skips_work = job.stage in ("weights", "decode", "encode", "train", "forward", "measure")
    with redoing(job, forced.run if job in jobs and skips_work else "") as redo:
        if job.stage in SMALL:
            SMALL[job.stage](graph, job, redo)
        else:
            module = importlib.import_module(f"shiftgauge.workflow.jobs.{job.stage}")
            module.run(graph, job, redo, jobs)
    if job.stage not in (*ENDINGS, "gather", "publish"):
        write_bytes(job.output, b"")


def run(plan: Path, stage: str, name: str = "", forced: str = "") -> None:
    """One job, all jobs of a stage, or with the stage `all`, the whole study."""
    graph = Graph(Plan.load(plan))
    if stage not in (*STAGES, "all"):
        raise unknown("stage", stage, ["all", *STAGES])
    for each in STAGES if stage == "all" else [stage]:
        if name and name not in graph.jobs[each]:
            raise unknown("job", name, graph.jobs[each])
        for job in [graph.jobs[each][name]] if name else graph.jobs[each].values():
            run_job(graph, job, Forced.read(forced))
