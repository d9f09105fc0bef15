"""Which rows of an environment play which role."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shiftgauge.errors import UserError
from shiftgauge.files import seed_of

if TYPE_CHECKING:
    from shiftgauge.data.datasets import Environment


class Roles(NamedTuple):
    """Row numbers. A source environment plays the first two roles, a target the last two."""

    training: np.ndarray
    validation: np.ndarray
    sample: np.ndarray  # what measures see of a target, without labels
    scoring: np.ndarray  # what `target_error` is counted on

    @staticmethod
    def halves(inside: np.ndarray, outside: np.ndarray) -> "Roles":
        return Roles(training=inside, validation=outside, sample=outside, scoring=inside)


def roles(environment: "Environment", size: int, split: int) -> Roles:
    """The roles under split seed `split`."""
    if size < 2:
        raise UserError(f"Environment '{environment.name}' needs at least 2 images to be split.")
    kind = environment.dataset.kind
    if kind == "cifar10-c":
        rows = np.arange(size)
        return Roles(rows[: size * 5 // 6], rows[size * 5 // 6 :], rows, rows)
    if kind in ("rotated-digits", "corrupted-digits"):
        # All environments show the same digits, so they must share one cut.
        order = np.random.RandomState(split).permutation(size)
        return Roles(*np.split(order, np.array([2, 3, 4]) * size // 5))
    order = np.random.RandomState(seed_of(environment.key, split) % 2**32).permutation(size)
    return Roles.halves(order[size // 2 :], order[: size // 2])
