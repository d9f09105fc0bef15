"""The `shiftgauge` command. Imports are local, so that `--help` and `list` answer at once."""

import argparse
import dataclasses
import json
import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from shiftgauge import __version__
from shiftgauge.errors import UserError
from shiftgauge.process import tune_process

Arguments = argparse.Namespace
DATA = "an image folder, or an .npz with `images`"


def _table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def _json(value: Any) -> None:
    print(json.dumps(value, indent=1))


def _measure_files(args: Arguments) -> list[Path]:
    """Those on the command line, and those that ./config.yaml names."""
    if not Path("config.yaml").exists():
        return args.measure_file
    from shiftgauge.workflow.bundle import own_measure_files

    return args.measure_file + own_measure_files()


def list_measures(args: Arguments) -> None:
    from shiftgauge.measures.registry import Registry

    found = Registry(_measure_files(args)).measures.items()
    if args.json:
        _json(
            [
                {"name": n, "family": f.name, "needs": f.needs, "reference": f.reference}
                for n, f in found
            ]
        )
    else:
        rows = [(name, f.name, ", ".join(f.needs), f.reference) for name, f in found]
        _table([("name", "family", "needs", "reference"), *rows])


def _options(args: Arguments) -> dict[str, Any]:
    return {"device": args.device, "classes": args.classes and args.classes.split(",")}


def measure(args: Arguments) -> None:
    from shiftgauge import api

    settings: dict[str, dict[str, str]] = {}
    for pair in args.set:
        name, _, value = pair.partition("=")
        family, _, key = name.partition(".")
        settings.setdefault(family, {})[key] = value
    found = api.measure(
        args.model,
        args.source,
        args.target,
        args.measures,
        training=args.training,
        settings=settings,
        measure_files=_measure_files(args),
        **_options(args),
    )
    if args.json:
        _json({name: None if math.isnan(value) else value for name, value in found.items()})
        for name, reason in found.reasons.items():
            print(f"{name} is missing: {reason}", file=sys.stderr)
    else:
        missing = {name: f"missing: {reason}" for name, reason in found.reasons.items()}
        _table([(name, missing.get(name, f"{value:.6g}")) for name, value in found.items()])


def estimate(args: Arguments) -> None:
    from shiftgauge import api

    if args.model:
        found = api.estimate(args.model, args.source, args.target, **_options(args))
    else:
        found = [api.estimate(None, args.source, args.target)]
    if args.json:
        _json([dataclasses.asdict(each) for each in found])
    else:
        rows = [
            (
                e.model,
                f"{e.source_error:.1%}",
                f"{e.estimated_error:.1%}",
                f"{e.low:.1%} to {e.high:.1%}",
            )
            for e in found
        ]
        _table([("model", "source error", "estimated error", "90% interval"), *rows])


def check(args: Arguments) -> int:
    from shiftgauge.api.checking import check

    accuracies, found = check(args.run_dir, args.data_dir, args.device), []
    print(f"{'':14}{'logged':10}recomputed")
    for each in accuracies:
        found.append(each)
        verdict = "agrees" if each.agrees else "DIFFERS"
        verdict = f"not comparable: {each.incomparable}" if each.incomparable else verdict
        print(f"{each.name:14}{each.logged:<10.6f}{each.recomputed:<12.6f}{verdict}", flush=True)
    if all(each.incomparable for each in found):
        print("No logged accuracy can be compared, so nothing was verified.", file=sys.stderr)
        return 1
    return 0 if all(each.agrees for each in found) else 1


def plan(args: Arguments) -> None:
    from shiftgauge.workflow.bundle import read_config
    from shiftgauge.workflow.cost import summary
    from shiftgauge.workflow.planner import make_plan

    planned = make_plan(read_config(args.configfile, args.config))
    _table(summary(planned))
    print(f"{planned.label}\nPlan: {planned.save()}".lstrip())


def rebuild(args: Arguments) -> None:
    from shiftgauge.figures.build import rebuild

    rebuild(args.folder)


def _parser() -> argparse.ArgumentParser:
    about = "Predict a classifier's error on a domain without labels."
    parser = argparse.ArgumentParser(prog="shiftgauge", description=about)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, action: Callable | None, text: str, under: Any = commands) -> Any:
        added = under.add_parser(name, help=text, description=text)
        added.set_defaults(action=action)
        return added

    command("run", None, "run the workflow in this folder; takes Snakemake's arguments")
    planning = command("plan", plan, "show a study's models, disk space and rough time")
    planning.add_argument("--config", nargs="+", default=[], metavar="KEY=VALUE")
    planning.add_argument("--configfile", nargs="+", default=[], type=Path)
    rebuilding = command("rebuild", rebuild, "make tables, figures and report again from Parquet")
    rebuilding.add_argument("folder", type=Path, help="one study's results, or a folder of them")
    listing = command("list", list_measures, "list the measures")
    measuring = command("measure", measure, "compute measures of one checkpoint")
    measuring.add_argument("model", help="a shiftgauge checkpoint or DomainBed's model.pkl")
    measuring.add_argument("--measures", default="", help="measures or families, comma-separated")
    measuring.add_argument("--training", help="labelled training data (default: the source)")
    measuring.add_argument("--set", action="append", default=[], metavar="FAMILY.SETTING=VALUE")
    estimating = command("estimate", estimate, "estimate target error, and rank checkpoints by it")
    estimating.add_argument("model", nargs="*", help="checkpoints; none if the .npz hold `logits`")
    domainbed = command("domainbed", None, "work with DomainBed's runs")
    under = domainbed.add_subparsers(required=True, metavar="COMMAND")
    checking = command("check", check, "recompute a run's logged accuracies", under)
    checking.add_argument("run_dir", type=Path)
    checking.add_argument("--data-dir", type=Path, required=True)

    for each in (measuring, estimating):
        each.add_argument("--source", required=True, help=f"held-out data: {DATA} and `labels`")
        each.add_argument("--target", required=True, help=DATA)
        each.add_argument("--classes", help="class folders in the model's order, comma-separated")
    for each in (measuring, estimating, checking):
        each.add_argument("--device", help="cpu or cuda (default: cuda if there is one)")
    for each in (listing, measuring):
        each.add_argument("--measure-file", action="append", default=[], type=Path)
    for each in (listing, measuring, estimating):
        each.add_argument("--json", action="store_true")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    if argv[:1] == ["run"]:
        from shiftgauge.workflow.bundle import run_snakemake

        run_snakemake(argv[1:])
    args = _parser().parse_args(argv)
    tune_process()
    try:
        return args.action(args) or 0
    except UserError as error:
        print(f"shiftgauge: {error}", file=sys.stderr)
        return 2
