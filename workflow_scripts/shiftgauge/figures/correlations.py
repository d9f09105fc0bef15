"""Figure 6: ρ per measure and dataset."""

import numpy as np

from shiftgauge.analysis import published
from shiftgauge.analysis.results import Results
from shiftgauge.analysis.table import Table
from shiftgauge.figures.style import COLOURS, WIDTH, Drawn, legend, panels


def fig6(results: Results, tables: dict[str, Table]) -> Drawn:
    table = tables["all_measures"].frame
    table = table[table["measure"].isin(list(published.TABLE_1))]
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
    names = [
        f"{'−' * (sign < 0)}{name}"
        for name, sign in zip(table["measure"], table["sign"], strict=True)
    ]
    axes.set_xticks(range(len(table)), names, rotation=35, ha="right", rotation_mode="anchor")
    axes.axhline(0, color="black", linewidth=0.6)
    axes.grid(False, axis="x")
    axes.set(ylabel="Spearman's ρ with target error", ylim=(None, 1.02))
    legend(axes, entries)
    return Drawn(
        figure,
        "ρ alone of Table 1's measures per dataset, with 95% intervals. − marks a flipped sign.",
    )
