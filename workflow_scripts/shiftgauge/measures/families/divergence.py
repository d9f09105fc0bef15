"""The H- and HΔH-divergences between source and target features, with linear heads."""

from shiftgauge.measures.case import Case, Values
from shiftgauge.measures.helpers.divergences import divergences

MEASURES = [
    "h_div",
    "h_div_ms",
    "h_div_train",
    "h_div_train_ms",
    "hdh_div",
    "hdh_div_ms",
    "hdh_div_train",
    "h_div_with_source_error",
    "h_div_ms_with_source_error",
    "h_div_train_with_source_error",
    "hdh_div_with_source_error",
    "hdh_div_ms_with_source_error",
    "hdh_div_train_with_source_error",
]
NEEDS = ["features", "device"]
REFERENCE = "Ben-David et al. 2007, 2010; Vedantam et al. 2021"


def compute(
    case: Case, *, steps: int = 300, restarts: int = 2, folds: int = 5, penalty: float = 1.0
) -> Values:
    values = divergences(case, "", restarts, folds, steps=steps, penalty=penalty)
    return {name: values[name] for name in MEASURES}
