"""Content hashes of input files, remembered while a file's size and times stay the same."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shiftgauge.errors import UserError
from shiftgauge.files import read_json, write_json


def content_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


class Hashes:
    def __init__(self, cache: Path | None = None) -> None:
        self.cache = cache
        self.known = read_json(cache) if cache and cache.exists() else {}
        self.changed = False

    def of(self, path: Path, how: Callable[[Path], str] = content_hash) -> str:
        try:
            stat = path.stat()
            state, name = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns], str(path.absolute())
            if self.known.get(name, [None])[0] != state:
                self.known[name], self.changed = [state, how(path)], True
        except OSError as error:
            raise UserError(f"Cannot read {path}: {error.strerror}. Fix or remove it.") from error
        return self.known[name][1]

    def fact(self, path: Path, name: str, find: Callable[[Path], Any]) -> Any:
        """What `find` says of a file, as JSON. It is asked once for each `name` and content."""
        key = f"{name}:{self.of(path)}"
        if key not in self.known:
            self.known[key], self.changed = find(path), True
        return self.known[key]

    def save(self) -> None:
        if self.cache and self.changed:
            write_json(self.cache, self.known)
