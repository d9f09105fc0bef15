"""Which rows are compared with each other, and which are left out together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from shiftgauge.analysis.results import CONDITION, UNIT

MOST_BLOCKS = 40  # more units than this are dealt into this many blocks, to bound the work


@dataclass(frozen=True)
class Design:
    """Each field names columns."""

    compared: Sequence[str]  # a statistic is computed over the rows that share these
    stratum: Sequence[str]  # units are drawn anew for each value of these


PER_CONDITION = Design(compared=CONDITION, stratum=CONDITION)
PER_TARGET = Design(compared=[*CONDITION, "target"], stratum=CONDITION)
PER_MODEL = Design(compared=["dataset", "model_id"], stratum=["dataset"])


@dataclass(frozen=True)
class Group:
    """Rows that one statistic is computed over."""

    key: tuple  # starts with the dataset
    stratum: int  # groups of one stratum share their units, and so rise and fall together
    rows: np.ndarray  # positions in the table
    blocks: np.ndarray  # for each row, the block of units that it is left out with

    def where(self, known: np.ndarray) -> "Group":
        """Only the rows for which `known`, a mask over the whole table, is true."""
        kept = known[self.rows]
        return replace(self, rows=self.rows[kept], blocks=self.blocks[kept])

    def leaving_out(self) -> np.ndarray:
        """Row weights: first all ones, then zero on each of the group's blocks in turn."""
        return np.vstack([np.ones(len(self.rows)), self.blocks != np.unique(self.blocks)[:, None]])


def units(table: pd.DataFrame, design: Design) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each stratum, its rows and the number of each row's unit, counted from 0."""
    names = table[UNIT].to_numpy()
    strata = table.groupby(list(design.stratum)).indices.values()
    return [(rows, pd.factorize(names[rows])[0]) for rows in strata]


def make_groups(table: pd.DataFrame, design: Design) -> list[Group]:
    strata, blocks = np.zeros((2, len(table)), int)
    for stratum, (rows, numbers) in enumerate(units(table, design)):
        strata[rows], blocks[rows] = stratum, numbers % MOST_BLOCKS
    compared = table.groupby(list(design.compared), sort=False).indices
    return [Group(key, strata[rows[0]], rows, blocks[rows]) for key, rows in compared.items()]
