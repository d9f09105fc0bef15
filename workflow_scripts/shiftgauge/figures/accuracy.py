"""Figures 1, 2 and 5: what the trained models look like."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from shiftgauge.analysis.results import CONDITION, Results
from shiftgauge.analysis.table import Table
from shiftgauge.figures.style import COLOURS, Drawn, colours, legend, panels, unavailable


def _featured(results: Results) -> tuple[pd.DataFrame, str]:
    """The paper's condition, 0° and 15° held out; or else the first with the most targets."""
    groups = results.rows.groupby(CONDITION)
    (dataset, condition), rows = max(
        groups, key=lambda g: (g[0][1] == "0+15", g[1]["target"].nunique())
    )
    return rows, f"{dataset}, {_named(dataset, condition)} held out"


def _named(dataset: str, name: str) -> str:
    degrees = dataset.startswith("RotatedMNIST")
    return " + ".join(f"{angle}°" for angle in name.split("+")) if degrees else name


def _scatter(axes: Axes, rows: pd.DataFrame, by: str, markers: str) -> dict[str, Any]:
    groups, entries = rows.groupby(by), {}
    for i, (name, own) in enumerate(groups):
        entries[_named(own["dataset"].iloc[0], name)] = axes.scatter(
            1 - own["source_error"],
            1 - own["target_error"],
            s=18 if len(rows) < 600 else 4,
            color=colours(len(groups))[i],
            marker=markers[i % len(markers)],
            alpha=0.75,
            linewidths=0,
            rasterized=len(rows) > 2000,
        )
    axes.set(
        xlabel="Source validation accuracy",
        ylabel="Target accuracy",
        xlim=axes.get_xlim(),
        ylim=axes.get_ylim(),
    )
    axes.axline((0, 0), slope=1, color="#999999", linewidth=0.7, linestyle="--")
    return entries


def fig1(results: Results, tables: dict[str, Table]) -> Drawn:
    figure, (axes,) = panels(1, 3.2)
    rows, title = _featured(results)
    legend(axes, _scatter(axes, rows, "target", "oD"), "Target")
    axes.set_title(title)
    caption = f"Source against target accuracy of each model: {title}."
    return Drawn(figure, f"{caption} Where the two ranges meet, a dashed line marks equality.")


def fig2(results: Results, tables: dict[str, Table]) -> Drawn:
    figure, each = panels(len(results.datasets), 4.2)
    for axes, dataset in zip(each, results.datasets, strict=True):
        rows = results.rows[results.rows["dataset"] == dataset]
        legend(
            axes,
            _scatter(axes, rows, "condition", "o"),
            "Held out",
            below=64 if len(each) == 1 else 32,
        )
        axes.set_title(dataset)
    return Drawn(
        figure, "Source against target accuracy of every model and target, coloured by condition."
    )


def fig5(results: Results, tables: dict[str, Table]) -> Drawn:
    rows, title = _featured(results)
    if "entropy_target" not in rows or rows["entropy_target"].isna().all():
        return unavailable("Figure 5 needs the measure entropy_target.")
    rows, entries = rows.dropna(subset="entropy_target"), {}
    figure, (axes,) = panels(1)
    bins = np.histogram_bin_edges(
        rows["entropy_target"], int(np.clip(2 * len(rows) ** 0.5, 6, 40))
    ).tolist()
    for i, (name, own) in enumerate(rows.groupby("target")):
        bars = axes.hist(
            own["entropy_target"],
            bins,
            color=COLOURS[i % len(COLOURS)],
            alpha=0.6,
            edgecolor="white",
        )[2]
        entries[_named(own["dataset"].iloc[0], name)] = bars[0]  # type: ignore[index]
    legend(axes, entries, "Target")
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(xlabel="Mean entropy on the target (nats)", ylabel="Models", title=title)
    highest = rows.loc[rows.groupby("model_id")["entropy_target"].idxmax(), "target"].value_counts()
    caption = f"Target entropy over the models of one condition: {title}."
    if len(entries) > 1:
        target = _named(rows["dataset"].iloc[0], highest.index[0])
        caption += f" It is highest on {target} for {highest.iloc[0]} of {highest.sum()} models."
    return Drawn(figure, caption)
