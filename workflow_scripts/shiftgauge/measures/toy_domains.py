"""Figure 4: two domains that are λ-close and far apart in H-divergence, with a small gap."""

from typing import Any

import numpy as np
import torch

from shiftgauge.measures.helpers import heads
from shiftgauge.measures.helpers.divergences import h_divergence, joint_error, told_apart

SIZE, SHOWN = 500, 80


def example() -> dict[str, Any]:
    """Classes differ along x and domains along y. Gives points, three boundaries and the values."""
    rng, cpu, labels = np.random.default_rng(0), torch.device("cpu"), np.arange(SIZE) % 2
    source, target = (
        rng.normal(0, 0.4, (SIZE, 2)) + np.c_[2 * labels - 1, [y] * SIZE] for y in (-1.2, 1.2)
    )
    fitting: dict[str, Any] = {"steps": 300, "penalty": 1.0, "seed": 0}
    joint = heads.two_samples([((source, labels), (target, labels))], cpu)
    domains = told_apart([source], target, cpu)
    alone = [
        heads.Rows.of([(x, y)], cpu)
        for x, y in ((source[100:], labels[100:]), (source[:100], labels[:100]), (target, labels))
    ]
    fitted = {
        name: heads.fit(rows, heads.cross_entropy, 2, **fitting)
        for name, rows in (("joint", joint[0]), ("domain", domains[0]), ("source", alone[0]))
    }
    errors = [
        heads.mistakes(fitted["source"](rows.x), rows.y).double().mean().item()
        for rows in alone[1:]
    ]
    corners = torch.tensor([[[0.0, 1, 0], [0, 0, 1]]])  # a linear score is known from three points
    return {
        "source": source[:SHOWN].round(3).tolist(),
        "target": target[:SHOWN].round(3).tolist(),
        "labels": labels[:SHOWN].tolist(),
        "scores": {
            name: head(corners)[0, 0].diff(dim=0)[0].tolist() for name, head in fitted.items()
        },
        "lambda": float(joint_error(*joint, 2, **fitting)[0]),
        "h_div": float(h_divergence(*domains, **fitting)[1][0]),
        "source_error": errors[0],
        "target_error": errors[1],
    }
