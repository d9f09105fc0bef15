"""Digests, and writes that either finish or leave nothing."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shiftgauge.errors import UserError


def digest(*parts: Any) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def seed_of(*parts: Any) -> int:
    """A 60-bit seed that depends on nothing but `parts`."""
    return int(digest(*parts)[:15], 16)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` if the block succeeds."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(
            f"Could not write {path}: {error.strerror or error}. "
            "Free some space or fix the permissions, then run again; finished work is kept."
        ) from error


def write_bytes(path: Path, content: bytes, durable: bool = False) -> None:
    """Write atomically. `durable` also waits for the disk, for what is costly to make again."""
    with atomic(path) as temporary, temporary.open("wb") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, json.dumps(value).encode())


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Delete it and run again.") from error
