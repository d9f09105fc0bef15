"""Figure 6: ρ per measure and dataset."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shiftgauge.analysis.paper import MOST_DATASETS_SHOWN, table1_measures
from shiftgauge.analysis.results import Results
from shiftgauge.analysis.table import Table
from shiftgauge.figures.style import (
    COLOURS,
    LONGEST_NAME,
    WIDTH,
    Drawn,
    legend,
    panels,
    shortened,
    unavailable,
)

AXIS = "Spearman's ρ with target error"


def fig6(results: Results, tables: dict[str, Table]) -> Drawn:
    table = tables["all_measures"].frame
    table = table[table["measure"].isin(table1_measures(results))]
    if table["rho_alone"].isna().all():
        return unavailable("Figure 6 needs a condition with more models.")
    if len(results.datasets) > MOST_DATASETS_SHOWN:
        figure, how = _grid(results, table), "per dataset, and overall with 95% intervals"
    else:
        figure, how = _bars(results, table), "per dataset, with 95% intervals"
    caption = (
        f"ρ alone of Table 1's measures {how} where there are enough models. The intervals are "
        "corrected for small-sample bias and the values are not. − marks a flipped sign."
    )
    return Drawn(figure, caption)


def _name_measures(axes: Axes, table: pd.DataFrame) -> None:
    names = [
        f"{'−' * (row.sign < 0)}{shortened(row.measure, LONGEST_NAME)}{' (yours)' * row.own}"
        for row in table.itertuples()
    ]
    axes.set_xticks(range(len(table)), names, rotation=35, ha="right", rotation_mode="anchor")
    for text, own in zip(axes.get_xticklabels(), table["own"], strict=True):
        text.set_fontweight("bold" if own else "normal")


def _finish_bars(axes: Axes, table: pd.DataFrame) -> None:
    for place in np.flatnonzero(table["own"]):
        axes.axvspan(place - 0.5, place + 0.5, color="#fff0c2", linewidth=0, zorder=0)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.grid(False, axis="x")
    axes.set(xlim=(-0.5, len(table) - 0.5), ylim=(None, 1.02))


def _grid(results: Results, table: pd.DataFrame) -> Figure:
    """A row of cells per dataset, under the overall bars."""
    heights = [1.4, 0.2 * len(results.datasets)]
    figure = Figure((WIDTH, sum(heights) + 1), layout="constrained")
    above, axes = figure.subplots(2, sharex=True, height_ratios=heights)
    above.bar(range(len(table)), table["rho_alone"], 0.6, color=COLOURS[0])
    above.vlines(range(len(table)), table["rho_alone_low"], table["rho_alone_high"], "black")
    above.set_ylabel("ρ overall")
    rho = table[[f"rho_on_{dataset}" for dataset in results.datasets]].to_numpy(float).T
    cells = axes.imshow(rho, cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(rho):
        text, colour = "–" if np.isnan(value) else f"{value:.2f}", "w" if abs(value) > 0.6 else "k"
        axes.text(column, row, text, ha="center", va="center", size=6.5, color=colour)
    axes.set_yticks(range(len(rho)), [shortened(name, LONGEST_NAME) for name in results.datasets])
    axes.grid(False)
    figure.colorbar(cells, ax=axes, label=AXIS, fraction=0.04)
    _finish_bars(above, table)
    _name_measures(axes, table)
    return figure


def _bars(results: Results, table: pd.DataFrame) -> Figure:
    figure, (axes,) = panels(1, 3.1)
    figure.set_figwidth(WIDTH)
    entries, width = {}, 0.75 / len(results.datasets)
    for i, dataset in enumerate(results.datasets):
        x = np.arange(len(table)) + width * (i - (len(results.datasets) - 1) / 2)
        rho, low, high, theirs = (
            table[f"rho_on_{dataset}{end}"].astype(float)
            for end in ("", "_low", "_high", "_published")
        )
        entries[dataset] = axes.bar(x, rho, width * 0.9, color=COLOURS[i % len(COLOURS)])[0]
        axes.vlines(x, low, high, color="black", linewidth=0.8)
        if theirs.notna().any():
            marks = axes.scatter(
                x, theirs, 22, "white", marker="D", edgecolors="black", linewidths=0.8, zorder=3
            )
            entries.pop("published", None)
            entries["published"] = marks
    _finish_bars(axes, table)
    _name_measures(axes, table)
    axes.set_ylabel(AXIS)
    legend(axes, entries)
    return figure
