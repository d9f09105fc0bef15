"""Every table of a study, from its Parquet files alone."""

from dataclasses import asdict
from pathlib import Path

from shiftgauge.analysis import layout, leaderboard, paper, shifts, theory
from shiftgauge.analysis.results import Results
from shiftgauge.analysis.scoring import Scorer
from shiftgauge.analysis.table import Table
from shiftgauge.files import read_json, write_json

BUILDERS = (
    paper.table1,
    paper.all_measures,
    paper.by_condition,
    paper.combinations,
    paper.control,
    theory.bounds,
    theory.noise,
    leaderboard.leaderboard,
    leaderboard.by_step,
    leaderboard.missing,
    shifts.projnorm,
    shifts.linear_example,
)


def build_tables(folder: Path) -> None:
    results = Results(folder)
    experiment = results.about["experiment"]
    scorer = shifts.across_sets(results.rows) if experiment == "shifts" else Scorer(results.rows)
    builders = {builder.__name__: builder for builder in BUILDERS}
    tables = {name: builders[name](results, scorer) for name in layout.tables(experiment)}
    for name, table in tables.items():
        table.write(
            folder / "tables" / name, results.name, results.label * (name != "linear_example")
        )
    write_json(folder / layout.ALL_TABLES, {name: asdict(table) for name, table in tables.items()})


def read_tables(folder: Path) -> dict[str, Table]:
    return {name: Table(**table) for name, table in read_json(folder / layout.ALL_TABLES).items()}
