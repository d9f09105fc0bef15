"""Finding and reading config files. Many tools name theirs config.yaml, so one may not be ours."""

import difflib
import json
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from shiftgauge.errors import UserError

NAMES = ("config.yaml", "config.yml")
ONLY_OURS = ("studies", "measure_files")


def expanded(path: str | Path) -> Path:
    """With `~` as the home folder. Unlike Path's own method, it leaves `~draft` as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def read(path: Path) -> dict[str, Any]:
    """JSON or YAML in UTF-8, as Snakemake takes it."""
    try:
        text = path.read_text("utf-8")
        with suppress(json.JSONDecodeError):
            if isinstance(found := json.loads(text), dict):
                return found
        if "\0" in text:  # UTF-16 without its mark
            raise UnicodeError
        found = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
    except UnicodeError as error:
        raise UserError(f"The config {path} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read the config {path}: {error}") from error
    if not isinstance(found, dict):
        raise UserError(f"The config {path} must hold lines of the form `key: value`.")
    return found


def _roughly(path: Path) -> dict[str, Any]:
    """The top-level keys of a file, even of one that does not parse."""
    with suppress(UserError):
        return read(path)
    try:
        text = path.read_bytes().replace(b"\0", b"").decode("ascii", "ignore")
    except OSError as error:
        raise UserError(f"Cannot read the config {path}: {error.strerror}.") from error
    return dict(re.findall(r"""(?:^|\A\{\s*)["']?(\w+)["']?[ \t]*:[ \t"']*([\w-]*)""", text, re.M))


def near(key: object, valid: Collection[str]) -> bool:
    return bool(difflib.get_close_matches(str(key), valid, cutoff=0.8))


def _is_ours(path: Path, defaults: Path) -> bool:
    """A misspelt or broken config of ours is still ours, so that its fault is reported."""
    from shiftgauge.workflow.config import KEYS

    found = _roughly(path)
    return bool(found) and (
        any(near(key, ONLY_OURS) for key in found)
        or all(near(key, KEYS) for key in found)
        or str(found.get("study")) in read(defaults)["studies"]
    )


def in_working_folder(defaults: Path) -> tuple[list[Path], list[Path]]:
    """The user's config, if any, and the files with such a name that are not for shiftgauge."""
    found = [path for path in map(Path, NAMES) if path.is_file() and not path.samefile(defaults)]
    ours = [path for path in found if _is_ours(path, defaults)]
    if len(ours) > 1 and not ours[0].samefile(ours[1]):
        raise UserError("Both config.yaml and config.yml hold settings for shiftgauge. Keep one.")
    return ours[:1], [path for path in found if path not in ours]
