"""Compare two results folders of one study, such as two seeds or two precisions."""

import sys
from pathlib import Path

import pandas as pd

from shiftgauge.analysis.results import Results

ROW = ["condition", "target", "trial", "split"]


def rows(folder: str) -> pd.DataFrame:
    results = Results(Path(folder))
    table = results.rows.merge(results.models[["model_id", "trial", "split"]])
    return table.set_index(ROW)[results.measures]


if __name__ == "__main__":
    a, b = rows(sys.argv[1]).align(rows(sys.argv[2]), "inner")
    by = {"ρ per condition": ROW[:1], "ρ per target": ROW[:2]}
    table = {
        name: pd.concat(
            [own.corrwith(b.loc[own.index], method="spearman") for _, own in a.groupby(keys)],
            axis=1,
        ).mean(axis=1)
        for name, keys in by.items()
    }
    change = (b - a).groupby(["condition", "trial", "split"]).mean()
    table["mean relative change"] = (b / a - 1).abs().mean()
    table |= {"first": a.mean(), "second": b.mean(), "standard error of the change": change.sem()}
    print(pd.DataFrame(table).sort_values("ρ per condition").round(4).to_string())
