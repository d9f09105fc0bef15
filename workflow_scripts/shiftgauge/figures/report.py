"""report.html: one page that needs no other file."""

import base64
import json
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from shiftgauge.analysis import layout, questions
from shiftgauge.analysis.results import Results
from shiftgauge.analysis.table import Table
from shiftgauge.figures.findings import NOTHING_RANKED, verdicts
from shiftgauge.files import write_bytes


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


def _only_saved_outputs(results: Results) -> bool:
    """Whether the models came as outputs, with nothing known of how they were made."""
    return results.models.reindex(columns=["device", "learning_rate"]).isna().all(axis=None)


def _provenance(results: Results) -> dict[str, str]:
    models = results.models
    found = {
        "Models": f"{len(models):,}, of which {models['unusable'].notna().sum()} unusable",
        "shiftgauge": results.about["shiftgauge_version"],
    }
    if _only_saved_outputs(results):
        return found
    found["Hardware"] = ", ".join(models["device"].dropna().unique()) or "trained by DomainBed"
    if models["seconds"].notna().any():
        found["Training time"] = (
            f"{models['seconds'].astype(float).sum() / 60:,.1f} process-minutes"
        )
    found["torch"] = ", ".join(models["torch_version"].dropna().unique()) or "unknown"
    found["Seeds"] = "A model's derive from its model_id; measures add the study's seed, below."
    return found


def _config(results: Results) -> str:
    datasets: dict[str, Any] = results.about["datasets"]
    if _only_saved_outputs(results):  # most keys of `study` are then unused defaults
        used = ("dataset", "conditions", "measures", "samples", "seed", "control")
        datasets = {
            name: about | {"study": {k: v for k, v in about.get("study", {}).items() if k in used}}
            for name, about in datasets.items()
        }
    return json.dumps(datasets, indent=1, ensure_ascii=False)


def _embedded(path: Path) -> tuple[str, int]:
    """The picture, and a width at which all figures have text of one size."""
    with Image.open(path) as image:
        return base64.b64encode(path.read_bytes()).decode(), round(0.65 * image.width)


def write_report(results: Results, tables: dict[str, Table], captions: dict[str, str]) -> None:
    rest = dict(tables)
    leaderboard = rest.pop("projnorm" if results.across_sets else "leaderboard")
    placed = {name: rest.pop(name) for name in ("winners", "verdict", "missing")}
    compared = []
    if results.has_papers_data and "table1" in rest:
        compared = [_beside_published(results, tables), rest.pop("table1")]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    page = environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8")).render(
        results=results,
        reduced=layout.is_reduced(results.label),
        verdicts=[line for lines in verdicts(results, tables["verdict"]) for line in lines],
        baseline=questions.baseline(results),
        nothing_ranked=NOTHING_RANKED,
        leaderboard=leaderboard,
        compared=[table for table in compared if table.rows],
        others=[table for table in rest.values() if table.rows],
        conditions=results.models.groupby(["dataset", "condition"]).size().items(),
        figures=[
            (name, caption, *_embedded(results.folder / f"figures/{name}.png"))
            for name, caption in captions.items()
        ],
        provenance=_provenance(results),
        config=_config(results),
        **placed,
    )
    write_bytes(results.folder / "report.html", page.encode())
