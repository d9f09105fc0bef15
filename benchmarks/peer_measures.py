"""The measures of Vedantam et al., beside the authors' code."""

import argparse
import copy
import json
import os
import signal
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import TensorDataset

from shiftgauge import measure
from shiftgauge.measures.registry import Registry
from side_by_side import DEVICE, as_job, compare
from timing import best, digit_arrays

THEIR_PREFIXES = {
    "sharp": "sharpness",
    "entropy": "entropy",
    "path": "path_norm",
    "mixup": "mixup",
    "jacobian": "jacobian",
    "fisher": "fisher",
    "c2st": "divergence",
    "hdh": "divergence",
    "v_plus": "divergence_plus",
    "mmd": "mmd",
}


def our_times(model: Path, source: Any, target: Any, families: list[str]) -> dict[str, float]:
    def seconds(*chosen: str) -> float:
        names = [name for each in chosen for name in Registry().family(each).measures]
        sized = {
            each: {"samples": len(target)} for each in ("jacobian", "mixup", "sharpness", "mmd")
        }
        return best(lambda: measure(model, source, target, names, settings=sized), 1)

    seconds("divergence", "mixup")  # warms up
    return {family: seconds(family) for family in families} | {"all": seconds(*families)}


def measures(args: argparse.Namespace) -> None:
    """The paper's measures of one DomainBed digit model, `--samples` images a side."""
    from domainbed.algorithms import ERM
    from domainbed_measures.measures.registry import MeasureRegistry
    from domainbed_measures.utils import DeterministicFastDataLoader

    source, target = digit_arrays(args.samples, 30, 0), digit_arrays(args.samples, 0, 1)
    saved, theirs, cut = torch.load(args.model, weights_only=True), Counter(), []
    erm = ERM(saved["model_input_shape"], saved["model_num_classes"], 5, saved["model_hparams"])
    erm.load_state_dict(saved["model_dict"])

    erm.to(DEVICE).predict(torch.rand(750, 1, 28, 28, device=DEVICE)).sum().backward()  # warms up
    erm.zero_grad()

    def stop(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # their sharpness clones through memory
    listed = args.peer[0] / "domainbed_measures/scratch/measure_list_neurips.json"
    for name in json.loads(listed.read_text()):
        family = next(ours for prefix, ours in THEIR_PREFIXES.items() if name.startswith(prefix))
        if family in args.without:
            continue
        index = [torch.arange(args.samples)] * MeasureRegistry._KWARGS[name]["data_args"][
            "include_index"
        ]
        sets = (
            TensorDataset(torch.tensor(x) / 255, torch.tensor(y), *index)
            for x, y in (source, target)
        )
        loaders = [[DeterministicFastDataLoader(each, 64, 0)] for each in sets]
        options = MeasureRegistry._KWARGS[name]["measure_args"] | {"device": DEVICE}
        start = time.perf_counter()
        signal.alarm(args.limit)
        try:
            MeasureRegistry()[name](copy.deepcopy(erm), *loaders, 10, **options).compute()
        except TimeoutError:
            cut.append(name)
        signal.alarm(0)
        theirs[family] += time.perf_counter() - start
    if cut:
        print(f"Stopped after {args.limit} s, so their times are lower bounds:", cut)
    ours = as_job(our_times, args.model, source, target[0], list(theirs))
    theirs["all"] = theirs.total()
    for family, seconds in theirs.most_common():
        compare(family, seconds, ours[family])
