"""Measures and error estimates for your own model and data."""

from shiftgauge.api.estimate_error import estimate
from shiftgauge.api.measure_one_model import Measures, measure
from shiftgauge.api.results import Estimate, Estimates
from shiftgauge.api.saving import save_outputs

__all__ = ["Estimate", "Estimates", "Measures", "estimate", "measure", "save_outputs"]
