"""Which rows of an environment play which role."""

from typing import NamedTuple

import numpy as np

from shiftgauge.files import digest, seed_of


class Roles(NamedTuple):
    """Row numbers. A source environment plays the first two roles, a target the last two."""

    training: np.ndarray
    validation: np.ndarray
    sample: np.ndarray  # what measures see of a target, without labels
    scoring: np.ndarray  # what `target_error` is counted on

    @staticmethod
    def halves(inside: np.ndarray, outside: np.ndarray) -> "Roles":
        return Roles(training=inside, validation=outside, sample=outside, scoring=inside)


def halves(key: str, size: int, split: int) -> Roles:
    """Each environment, known by its `key`, has its own random cut."""
    order = np.random.RandomState(seed_of(key, split) % 2**32).permutation(size)
    return Roles.halves(order[size // 2 :], order[: size // 2])


def shared_pools(size: int, split: int) -> Roles:
    """For environments that all show the same digits, and so must share one cut."""
    order = np.random.RandomState(split).permutation(size)
    return Roles(*np.split(order, np.array([2, 3, 4]) * size // 5))


def as_published(size: int) -> Roles:
    """CIFAR's training and test sets. A corrupted set is both sampled and scored."""
    rows = np.arange(size)
    return Roles(rows[: size * 5 // 6], rows[size * 5 // 6 :], rows, rows)


def version() -> list[str]:
    """Part of a model's identity, so that no model is ever scored on rows that it trained on.

    It comes from what the functions above do. The first version is empty, and so renames nothing.
    """
    tried = [
        [rows.tolist() for rows in roles]
        for size, split in ((37, 0), (600, 1))
        for roles in (halves("key", size, split), shared_pools(size, split), as_published(size))
    ]
    return [] if digest(tried) == "b54f8201785152c5" else [digest(tried)]
