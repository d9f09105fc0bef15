"""Reading a results folder."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from shiftgauge.analysis.layout import RESULTS_VERSION
from shiftgauge.errors import UserError
from shiftgauge.files import read_json

ROW = ["dataset", "condition", "model_id", "target"]
CONDITION = ["dataset", "condition"]


def wide(long: pd.DataFrame, measures: list[str]) -> pd.DataFrame:
    """A row per model and target, a column per measure."""
    table = long.pivot(index=ROW, columns="measure", values="value")
    return table.reindex(columns=measures).astype(float).reset_index().rename_axis(columns=None)


class Results:
    def __init__(self, folder: Path) -> None:
        if not (folder / "study.json").is_file():
            raise UserError(f"{folder} is not a study's results folder: it has no study.json.")
        self.folder, self.about = folder, read_json(folder / "study.json")
        if self.about["format_version"] > RESULTS_VERSION:
            raise UserError(f"{folder} was written by a newer shiftgauge. Upgrade to read it.")
        self.name, self.label = self.about["name"], self.about["label"]
        self.datasets: list[str] = list(self.about["datasets"])
        self.measures: list[str] = list(self.about["measures"])
        self.label_free = [m for m in self.measures if not self.about["measures"][m]["sees_labels"]]
        self.estimates = [m for m in self.measures if self.about["measures"][m]["estimates_error"]]

    def read(self, name: str) -> pd.DataFrame:
        try:
            return pd.read_parquet(self.folder / f"{name}.parquet")
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot read {self.folder / name}.parquet: {error}") from error

    @cached_property
    def models(self) -> pd.DataFrame:
        return self.read("models")

    @cached_property
    def long(self) -> pd.DataFrame:
        return self.read("measures")

    def scored_images(self, rows: pd.DataFrame) -> np.ndarray:
        """How many images each row's target error is counted on."""
        pairs = zip(rows["dataset"], rows["target"], strict=True)
        return np.array([self.about["datasets"][d]["scored_images"][t] for d, t in pairs], int)

    def last_step(self, long: pd.DataFrame) -> pd.DataFrame:
        last = self.models.drop_duplicates("model_id").set_index("model_id")["steps"]
        return long[long["step"] == long["model_id"].map(last)]

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The wide table of each model's last checkpoint."""
        return wide(self.last_step(self.long), self.measures)
