"""Every figure of a study and its report, from its Parquet files and tables."""

from pathlib import Path

import matplotlib as mpl

from shiftgauge.analysis import layout
from shiftgauge.analysis.build import build_tables, read_tables
from shiftgauge.analysis.estimator_tables import CASES, build_estimator_tables
from shiftgauge.analysis.results import Results
from shiftgauge.figures import accuracy, correlations, shifts, theory
from shiftgauge.figures.findings import write_findings
from shiftgauge.figures.report import write_report
from shiftgauge.figures.style import STYLE

DRAWERS = (
    accuracy.fig1,
    accuracy.fig2,
    theory.fig3,
    theory.fig4,
    accuracy.fig5,
    correlations.fig6,
    shifts.scatter,
    shifts.linear_example,
)
NOT_FROM_THE_STUDY = ("fig4", "linear_example")


def build_figures(folder: Path) -> None:
    results, tables, captions = Results(folder), read_tables(folder), {}
    drawers = {drawer.__name__: drawer for drawer in DRAWERS}
    with mpl.rc_context(STYLE):  # type: ignore[arg-type]
        for name in layout.figures(results.about["experiment"]):
            drawn = drawers[name](results, tables)
            drawn.save(folder / "figures" / name, results.label * (name not in NOT_FROM_THE_STUDY))
            if drawn.available:
                captions[name] = drawn.caption
    write_report(results, tables, captions)
    write_findings(results, tables)


def rebuild(folder: Path) -> None:
    """Tables, figures and report of one results folder, or of each one inside `folder`.

    A folder with the error estimate's cases gets its constants and tables.
    """
    studies = sorted(path.parent for path in folder.glob("*/study.json"))
    estimators = [
        path.parent for path in (folder / CASES, *folder.glob(f"*/{CASES}")) if path.exists()
    ]
    for each in studies if studies or estimators else [folder]:
        build_tables(each)
        build_figures(each)
        print(f"Rebuilt {each}")
    for each in estimators:
        build_estimator_tables(each)
        print(f"Rebuilt {each}")
