"""The default error estimate, with the constants that the published studies gave."""

from pathlib import Path

import numpy as np

from shiftgauge.files import read_json
from shiftgauge.measures.case import Case, Labelled, Sample
from shiftgauge.measures.families import confidence, cot, prediction_matrix, source_error
from shiftgauge.measures.formula import Formula

DEFAULT = Formula(**read_json(Path(__file__).with_suffix(".json")))


def estimate_error(target: Sample, validation: Labelled) -> tuple[float, float, float]:
    """The estimate, and the low and high ends of its interval."""
    shuffled = Sample(np.random.default_rng(0).permutation(target.logits))  # measures take a prefix
    case, values = Case(validation, validation, shuffled), {}
    for family in (source_error, confidence, cot, prediction_matrix):
        if DEFAULT.weights.keys() & family.MEASURES:
            values.update(family.compute(case))
    estimate = DEFAULT.estimate(values)
    low, high = DEFAULT.interval(estimate, validation.error, min(len(target), len(validation)))
    return float(estimate), float(low), float(high)
