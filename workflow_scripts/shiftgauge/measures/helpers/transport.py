"""Exact optimal transport from equally weighted rows to classes."""

import numpy as np


def least_cost(cost: np.ndarray, prior: np.ndarray) -> float:
    import ot

    rows, present = np.full(len(cost), 1 / len(cost)), prior > 0
    return float(ot.emd2(rows, prior[present], cost[:, present].copy(), numItermax=10**9))
