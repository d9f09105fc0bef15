"""A user's estimates: over their targets, or over their models if there is one target."""

import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from shiftgauge.errors import UserError
from shiftgauge.figures.style import COLOURS, STYLE, WIDTH, legend
from shiftgauge.files import atomic

MOST_TICKS = 26


def _draw(table: pd.DataFrame) -> Figure:
    along = "target" if table["target"].nunique() > 1 else "model"
    places = {name: i for i, name in enumerate(table[along].unique())}
    lines = {"Estimate and 90% interval": table}
    if along == "target" and table["model"].nunique() > 1:
        best = table.groupby("model")["estimated_error"].mean().nsmallest(len(COLOURS)).index
        lines = {name: table[table["model"] == name] for name in best}
    figure = Figure((WIDTH, 3.2), layout="constrained")
    axes, entries = figure.subplots(), {}
    for i, (name, rows) in enumerate(lines.items()):
        x = rows[along].map(places) + (i - (len(lines) - 1) / 2) * 0.6 / len(lines)
        axes.vlines(x, rows["low"], rows["high"], color=COLOURS[i], alpha=0.4, linewidth=2)
        (entries[name],) = axes.plot(
            x, rows["estimated_error"], "o", color=COLOURS[i], markersize=4
        )
        (source,) = axes.plot(x, rows["source_error"], "_", color="black", markersize=7)
    step = -(-len(places) // MOST_TICKS)
    names = [name if len(name) <= 30 else "…" + name[-29:] for name in places][::step]
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 70 else {}
    axes.set_xticks(np.arange(0, len(places), step), names, **slanted)
    top = table[["high", "source_error"]].max(axis=None) * 1.25  # with room for the legend
    axes.set(ylabel="Error", ylim=(0, top), xlim=(-0.6, len(places) - 0.4))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(axes, entries | {"Source error": source}, "With 90% intervals" * (len(lines) > 1))
    return figure


def plot(table: pd.DataFrame, path: str | os.PathLike | None) -> Figure:
    with mpl.rc_context(STYLE):  # type: ignore[arg-type]
        figure = _draw(table)
        if path is not None:
            if (file := Path(path).expanduser()).suffix.lower() not in (".png", ".pdf", ".svg"):
                raise UserError(f"The plot's name, {file}, must end in .png, .pdf or .svg.")
            with atomic(file) as temporary:
                figure.savefig(temporary, dpi=200)
    return figure
