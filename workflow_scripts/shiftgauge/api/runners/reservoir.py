"""Keeping a random sample of a stream."""

import numpy as np


class Reservoir:
    """A uniform sample of a stream's rows, the same however the stream is cut into batches."""

    def __init__(self, size: int, seed: int, only: str | None = None) -> None:
        """`only` names the one column to keep."""
        self.only = only
        self.size, self.rng, self.seen = size, np.random.default_rng(seed), 0
        self.slots: dict[int, tuple[int, dict[str, np.ndarray]]] = {}

    def add(self, count: int, columns: dict[str, np.ndarray]) -> None:
        columns = {name: c for name, c in columns.items() if self.only in (None, name)}
        rows = np.arange(self.seen, self.seen + count)
        slots = np.where(rows < self.size, rows, self.rng.random(count) * (rows + 1)).astype(int)
        for i in np.flatnonzero(slots < self.size):
            row = {name: column[i].copy() for name, column in columns.items()}
            self.slots[int(slots[i])] = int(rows[i]), row
        self.seen += count

    def finish(self, count: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """A random order of `count` rows that starts with the sample, and the sample's columns."""
        if not self.seen:
            self.add(count, {})
        kept = [self.slots[slot] for slot in self.rng.permutation(len(self.slots)).tolist()]
        first = np.array([row for row, _ in kept], int)
        rest = self.rng.permutation(np.setdiff1d(np.arange(self.seen), first))
        columns = {name: np.stack([row[name] for _, row in kept]) for name in kept[0][1]}
        return np.r_[first, rest], columns
