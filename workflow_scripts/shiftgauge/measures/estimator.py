"""The default error estimate, with the constants that the published studies gave."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from shiftgauge.files import read_json
from shiftgauge.measures.case import Case, Labelled, Sample
from shiftgauge.measures.families import confidence, cot, prediction_matrix
from shiftgauge.measures.formula import Formula, apply

FITTED = {name: Formula(**f) for name, f in read_json(Path(__file__).with_suffix(".json")).items()}
# The fewest that the studies had. With fewer, chance alone upsets the class balance.
IMAGES_PER_CLASS = 100


def estimate_error(target: Sample, validation: Labelled) -> tuple[float, float, float]:
    """The estimate, and the low and high ends of its interval."""
    size, prior_free = min(len(target), len(validation)), FITTED["prior_free"]
    enough = size >= (wanted := IMAGES_PER_CLASS * target.logits.shape[1])
    formula = FITTED["default"] if enough else prior_free
    case = Case(validation, validation, target)
    values: dict[str, object] = {"source_error": validation.error}
    for family in (confidence, prediction_matrix):
        if (formula.weights | prior_free.weights).keys() & family.MEASURES:
            values.update(family.compute(case))
    if "cot" in formula.weights:
        shuffled = Sample(np.random.default_rng(0).permutation(target.logits))  # it takes the first
        most = max(6000, wanted)  # the studies' most
        values.update(cot.compute(replace(case, target=shuffled), samples=most))
    estimate, low, high = apply(formula, prior_free, values, size)
    return float(estimate), float(low), float(high)
