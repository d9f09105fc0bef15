"""Anything with `predict_proba`, such as a scikit-learn pipeline."""

from pathlib import Path
from typing import Any

from shiftgauge.api import arrays
from shiftgauge.api.classes import listed
from shiftgauge.api.data import Data
from shiftgauge.api.outputs import Outputs
from shiftgauge.api.runners import Options
from shiftgauge.data import table_files
from shiftgauge.errors import UserError


class ProbaRunner:
    def __init__(self, model: Any, options: Options) -> None:
        self.model, self.options = model, options

    def _inputs(self, data: Data) -> Any:
        x, by = data.inputs, self.options.by
        if callable(self.options.transform):
            return self.options.transform(x)
        if isinstance(x, Path):
            return arrays.read(x, "images")
        if not table_files.is_table(x):
            return x
        if (fitted_on := getattr(self.model, "feature_names_in_", None)) is not None:
            columns = table_files.required(x, fitted_on, data.about.name)
            return x[columns].set_axis(fitted_on, axis=1)
        x = x.drop(columns=by, errors="ignore") if isinstance(by, str) else x
        # A text pipeline would take a table's column names for the documents.
        return x.iloc[:, 0] if x.shape[1] == 1 and x.dtypes.iloc[0].kind == "O" else x

    def outputs(self, data: Data) -> Outputs:
        x = self._inputs(data)
        try:
            scores = self.model.predict_proba(x)
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise UserError(f"The model rejects {data.about.name}: {error}") from error
        if isinstance(scores, list) and scores and getattr(scores[0], "ndim", 1) == 2:
            raise UserError(
                "The model predicts several labels for each row. Give one that predicts one."
            )
        classes = (
            scores.columns
            if table_files.is_table(scores)
            else getattr(self.model, "classes_", None)
        )
        scores = arrays.as_array(scores)
        return Outputs(data.about, scores[:, None] if scores.ndim == 1 else scores, listed(classes))
