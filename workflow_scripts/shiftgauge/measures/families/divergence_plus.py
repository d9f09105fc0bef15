"""The H- and HΔH-divergences with MLP heads of widths D/2, D/4 and D/4."""

from shiftgauge.measures.case import Case, Values
from shiftgauge.measures.helpers.divergences import divergences

MEASURES = [
    "h_div_plus",
    "h_div_plus_ms",
    "hdh_div_plus",
    "hdh_div_plus_ms",
    "h_div_plus_with_source_error",
    "h_div_plus_ms_with_source_error",
    "hdh_div_plus_with_source_error",
    "hdh_div_plus_ms_with_source_error",
]
NEEDS = ["features", "device"]
REFERENCE = "Ben-David et al. 2007, 2010; Vedantam et al. 2021"


def compute(
    case: Case, *, steps: int = 150, restarts: int = 1, folds: int = 1, penalty: float = 0.01
) -> Values:
    values = divergences(case, "_plus", restarts, folds, steps=steps, penalty=penalty, mlp=True)
    return {name: values[name] for name in MEASURES}
