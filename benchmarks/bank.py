"""Collect the per-case statistics that the error estimate is fitted and scored on.

`python benchmarks/bank.py BANK CBPE.csv results/published/estimator`. BANK holds saved outputs and
a `score.py` that cuts them into cases. CBPE.csv comes from `peer_nannyml.py bank`.
Without CBPE.csv, the bank is a blind one: it is scored, but nothing is fitted on it.
"""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score

from shiftgauge.analysis.estimator_fit import Trials, held_out
from shiftgauge.analysis.estimator_tables import BLIND, CASES, LABELS
from shiftgauge.measures.case import Case, Labelled, Sample
from shiftgauge.measures.estimator.constants import Constants
from shiftgauge.measures.estimator.evidence import Source
from shiftgauge.measures.estimator.labels import spread_evenly
from shiftgauge.measures.estimator.pipeline import Pool
from shiftgauge.measures.estimator.rows import macro_f1
from shiftgauge.measures.families import confidence, cot

RELATED = ("pacs", "tweet")  # families whose names start alike are left out together
DRAWS = 10  # of the rows to label


def pools(bank: Path) -> Iterator[tuple[list[Any], Pool]]:
    sys.path.insert(0, str(bank))
    from score import cases

    stream = cases(bank)
    for first in stream:
        members = [first, *itertools.islice(stream, len(first.others))]
        sources = [Source(case.source, case.source_labels) for case in members]
        readings = [source.read(case.target) for source, case in zip(sources, members, strict=True)]
        yield members, Pool(sources, readings)


def group_of(family: str) -> str:
    return next(filter(family.startswith, RELATED), family)


def statistics(case: Any, pool: Pool, model: int) -> dict[str, Any]:
    """What needs no constants."""
    labels, predictions = case.source_labels, case.target.argmax(1)
    source = Labelled(case.source, labels=labels, environments=np.zeros_like(labels))
    rivals = Case(source, source, Sample(case.target))
    return {
        "family": case.family,
        "group": group_of(case.family),
        "scenario": case.scenario,
        "model": case.model,
        "target_error": np.mean(predictions != case.target_labels),
        "target_f1": f1_score(case.target_labels, predictions, average="macro"),
        **pool.readings[model].evidence._asdict(),
        "source_disagreement": pool.disagreement.source[model],
        "target_disagreement": pool.disagreement.target[model],
        "atc": confidence.compute(rivals)["atc"],
        "cot": cot.compute(rivals)["cot"],
    }


def from_rows(case: Any, pool: Pool, model: int, constants: Constants, seed: int) -> dict[str, Any]:
    """What needs the rows themselves, and so cannot be worked out again from the statistics."""
    together = Pool(pool.sources, pool.readings, constants=constants)
    alone = Pool([pool.sources[model]], [pool.readings[model]], constants=constants)
    chances, counts = alone.by_row(0, alone.found.estimate[0])
    wrong = case.target.argmax(1) != case.target_labels
    seeds = range(seed * DRAWS, (seed + 1) * DRAWS)
    return {
        "f1_alone": macro_f1(counts, len(wrong)),
        "f1_pool": macro_f1(together.by_row(model, together.found.estimate[model])[1], len(wrong)),
        "errors_in_chosen": [wrong[spread_evenly(chances, s)[:LABELS]].sum() for s in seeds],
        "errors_in_random": [
            np.random.default_rng(s).permutation(wrong)[:LABELS].sum() for s in seeds
        ],
    }


def write(table: pd.DataFrame, path: Path) -> None:
    table.attrs["shiftgauge_format_version"] = 1
    path.parent.mkdir(exist_ok=True)
    table.to_parquet(path, index=False, compression="zstd")


def collect(bank: Path, cbpe: Path | None, folder: Path) -> None:
    members = [
        (number, case, pool, model)
        for number, (cases, pool) in enumerate(pools(bank))
        for model, case in enumerate(cases)
    ]
    table = pd.DataFrame({"pool": number, **statistics(*rest)} for number, *rest in members)
    if cbpe is None:
        return write(table, folder / BLIND)
    constants = held_out(Trials(table))
    more = pd.DataFrame(
        from_rows(case, pool, model, constants[group_of(case.family)], seed)
        for seed, (_, case, pool, model) in enumerate(members)
    )
    write(pd.concat([table, more, pd.read_csv(cbpe)], axis=1), folder / CASES)


if __name__ == "__main__":
    bank, *cbpe, folder = map(Path, sys.argv[1:])
    collect(bank, cbpe[0] if cbpe else None, folder)
