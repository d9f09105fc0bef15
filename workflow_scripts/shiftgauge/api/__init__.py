"""Measures and error estimates for your own model and data."""

from shiftgauge.api.estimating import estimate
from shiftgauge.api.measuring import Measures, measure
from shiftgauge.api.results import Estimate, Estimates

__all__ = ["Estimate", "Estimates", "Measures", "estimate", "measure"]
