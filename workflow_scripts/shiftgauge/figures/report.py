"""report.html: one page that needs no other file."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from shiftgauge.analysis.results import Results
from shiftgauge.analysis.table import Table
from shiftgauge.files import write_bytes

BASELINES = {"leaderboard": "source_error", "projnorm": "projnorm"}
QUESTIONS = {
    "leaderboard": (
        ("To rank models and targets together", "rho_per_condition", "ρ per condition", max),
        ("To pick a model for one target", "rho_per_target", "ρ per target", max),
        ("To put a number on the error", "absolute_error", "mean absolute error", min),
    ),
    "projnorm": (
        ("To rank test sets by error", "rho", "ρ", max),
        ("To rank the hard test sets", "rho_hard", "ρ on the harder half", max),
        ("To put a number on the error", "absolute_error", "mean absolute error", min),
    ),
}


def _findings(name: str, table: Table) -> list[dict[str, Any]]:
    """For each question: the best measure, those not clearly behind it, and the baseline."""
    found = []
    for question, column, statistic, best_of in QUESTIONS[name]:
        rows = [row for row in table.rows if np.isfinite(row[column])]
        fewest = min((row["missing"] for row in rows), default=0)
        if not (rows := [row for row in rows if row["missing"] == fewest]):
            continue
        best = best_of(rows, key=lambda row: row[column])
        close = [
            r["measure"]
            for r in rows
            if r is not best and best[f"{column}_low"] <= r[column] <= best[f"{column}_high"]
        ]
        baseline = next((r for r in table.rows if r["measure"] == BASELINES[name]), None)
        found.append(
            {
                "question": question,
                "column": column,
                "statistic": statistic,
                "best": best,
                "close": close,
                "baseline": baseline,
            }
        )
    return found


def _beside_published(results: Results, tables: dict[str, Table]) -> Table:
    rows = [
        {"dataset": dataset, "measure": row["measure"], "sign": row["sign"]}
        | {
            f"rho{end}": row[f"rho_on_{dataset}{end}"]
            for end in ("", "_low", "_high", "_published")
        }
        for dataset in results.datasets
        for row in tables["all_measures"].rows
        if row[f"rho_on_{dataset}_published"] is not None
    ]
    return Table("By dataset", "ρ alone, where the paper gives it for the same dataset.", rows)


def write_report(results: Results, tables: dict[str, Table], captions: dict[str, str]) -> None:
    tables = dict(tables)
    main = "leaderboard" if "leaderboard" in tables else "projnorm"
    leaderboard, missing = tables.pop(main), tables.pop("missing")
    compared = (
        [_beside_published(results, tables), tables.pop("table1")] if "table1" in tables else []
    )
    models = results.models
    provenance = {
        "Models": f"{len(models):,}, of which {models['unusable'].notna().sum()} unusable",
        "Hardware": ", ".join(models["device"].dropna().unique()) or "trained by DomainBed",
        "Training time": f"{models['seconds'].astype(float).sum() / 60:,.1f} process-minutes",
        "shiftgauge": results.about["shiftgauge_version"],
        "torch": ", ".join(models["torch_version"].dropna().unique()) or "unknown",
        "Seeds": "A model's derive from its model_id; measures add the study's seed, below.",
    }
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    page = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8")).render(
        results=results,
        findings=_findings(main, leaderboard),
        leaderboard=leaderboard,
        compared=[table for table in compared if table.rows],
        others=[table for table in tables.values() if table.rows],
        missing=missing,
        conditions=models.groupby(["dataset", "condition"]).size().items(),
        figures=[
            (
                name,
                caption,
                base64.b64encode((results.folder / f"figures/{name}.png").read_bytes()).decode(),
            )
            for name, caption in captions.items()
        ],
        provenance=provenance,
        config=json.dumps(results.about["datasets"], indent=1, ensure_ascii=False),
    )
    write_bytes(results.folder / "report.html", page.encode())
