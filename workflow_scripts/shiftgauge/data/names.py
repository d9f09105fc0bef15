"""Comparing the names that people give to classes and columns."""

import re
from typing import Any

from shiftgauge.data.folders import class_key


def key(name: Any) -> str:
    """The form under which names compare. 1, 1.0, "01" and True are one name."""
    text = class_key(name.decode(errors="replace") if isinstance(name, bytes) else str(name))
    if number := re.fullmatch(r"([-+]?[0-9]{1,18})([.,]0*)?", text):
        return str(int(number[1]))
    return {"true": "1", "false": "0"}.get(text, text)


def is_number(name: Any) -> bool:
    return bool(re.fullmatch(r"-?[0-9]{1,18}", key(name)))
