"""The four forms in which a per-example quantity sets the target against the source."""

import numpy as np

from shiftgauge.errors import Missing
from shiftgauge.measures.case import Values


def ratio(target: float, source: float) -> float | Missing:
    return target / source if source else Missing("it is zero on the source")


def contrasts(name: str, target: np.ndarray, source: np.ndarray) -> Values:
    return {
        name: target.mean(),
        f"{name}_ratio": ratio(target.mean(), source.mean()),
        f"{name}_diff": target.mean() - source.mean(),
        f"{name}_log_ratio": np.log(target + 1e-12).mean() - np.log(source + 1e-12).mean(),
    }
