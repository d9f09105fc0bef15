"""Predict a classifier's error on a domain without labels."""

from typing import TYPE_CHECKING, Any

from shiftgauge.errors import Missing, UserError

if TYPE_CHECKING:
    from shiftgauge.api import estimate, measure, save_outputs

__all__ = ["Missing", "UserError", "estimate", "measure", "save_outputs"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Imported on first use, so that planning and `--help` stay quick.
    if name in ("estimate", "measure", "save_outputs"):
        from shiftgauge import api

        return getattr(api, name)
    raise AttributeError(name)
