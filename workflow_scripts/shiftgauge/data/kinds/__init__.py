"""The kinds of dataset. Each is one file, named after it, whose class `Reader` is a `Kind`."""

import importlib
import pkgutil
from functools import cache

from shiftgauge.data.kinds.base import Kind
from shiftgauge.errors import unknown


@cache
def checked(name: str) -> str:
    names = [m.name.replace("_", "-") for m in pkgutil.iter_modules(__path__) if m.name != "base"]
    if name not in names:
        raise unknown("kind of dataset", name, names)
    return name


@cache
def named(name: str) -> type[Kind]:
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").Reader
