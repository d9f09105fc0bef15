"""Measures and error estimates for your own model and data."""

from shiftgauge.api.estimating import Estimate, estimate
from shiftgauge.api.measuring import Measures, measure

__all__ = ["Estimate", "Measures", "estimate", "measure"]
