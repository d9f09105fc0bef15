"""DomainBed's run folders: what their logs say, and their splits rebuilt exactly."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from shiftgauge.data import digits
from shiftgauge.data.images import Images, Part
from shiftgauge.data.splits import Roles
from shiftgauge.errors import UserError, unknown

DEFAULT_STEPS = 5001
FOLDERS = {
    "RotatedMNIST": "MNIST",
    "PACS": "PACS",
    "VLCS": "VLCS",
    "OfficeHome": "office_home",
    "TerraIncognita": "terra_incognita",
}

# Where each algorithm keeps the featurizer and the classifier that its `predict` uses.
PREDICTS_WITH = {
    "ERMPlusPlus": ("network_sma.0.", "network_sma.1."),  # the running average of its weights
    "Fish": ("network.net.0.", "network.net.1."),
    "SagNet": ("network_f.", "network_c."),
    "ADRMX": ("featurizer_label.", "classifier_label_1."),
} | dict.fromkeys(
    re.findall(
        r"\w+",
        """ERM ANDMask CAD CausIRL_CORAL CausIRL_MMD CDANN CondCAD CORAL DANN EQRM Fishr GroupDRO
        IB_ERM IB_IRM IGA IRM Mixup MLDG MMD RDM RSC SANDMask SD SelfReg Transfer TRM URM VREx""",
    ),
    ("featurizer.", "classifier."),
)
REFUSED = {
    "ARM": "whose prediction for an image depends on the rest of its batch",
    "MTL": "whose predictions are random",
}


def refuse_unsupported(algorithm: str, hparams: dict[str, Any]) -> None:
    if algorithm not in PREDICTS_WITH:
        why = REFUSED.get(algorithm, "and shiftgauge does not know how that algorithm predicts")
        raise UserError(f"It was trained with {algorithm}, {why}.")
    for name in ("dinov2", "vit"):
        if hparams.get(name):
            raise UserError(f"It was trained with {name}, which shiftgauge does not support.")


class Run(BaseModel):
    folder: Path
    dataset: str
    algorithm: str
    test_envs: list[int]
    seed: int
    trial_seed: int
    hparams_seed: int
    holdout_fraction: float
    uda_holdout_fraction: float | None = None  # only in newer runs
    steps: int
    hparams: dict[str, Any]
    logged_step: int
    logged: dict[str, float]  # the last logged accuracies

    @staticmethod
    def read(folder: Path) -> "Run":
        log = folder / "results.jsonl"
        if not folder.is_dir():
            raise UserError(f"There is no folder {folder}.")
        if not all((folder / name).is_file() for name in ("done", "model.pkl", log.name)):
            raise UserError(f"Unfinished: {folder} lacks `done`, model.pkl or results.jsonl.")
        try:
            last = json.loads(log.read_bytes().strip().splitlines()[-1])
            return Run(
                **last["args"]
                | {"steps": last["args"]["steps"] or DEFAULT_STEPS, "hparams": last["hparams"]},
                folder=folder,
                logged_step=last["step"],
                logged={key: value for key, value in last.items() if key.endswith("_acc")},
            )
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"{log} is not a DomainBed log ({error!r}).") from error

    def splitting(self) -> list[float | None]:
        """All that the splits depend on."""
        shuffle = self.seed if self.dataset == "RotatedMNIST" else None
        return [shuffle, self.trial_seed, self.holdout_fraction, self.uda_holdout_fraction or 0]

    def roles(self, index: int, size: int) -> Roles:
        text = str((self.trial_seed, index)).encode()
        seed = int(hashlib.md5(text).hexdigest(), 16) % 2**31

        def cut(rows: np.ndarray, share: float) -> list[np.ndarray]:
            return np.split(np.random.RandomState(seed).permutation(rows), [int(len(rows) * share)])

        outside, inside = cut(np.arange(size), self.holdout_fraction)
        if index in self.test_envs and self.uda_holdout_fraction:
            inside = cut(inside, self.uda_holdout_fraction)[1]
        return Roles.halves(inside, outside)

    def rotated(self, mnist: Sequence[np.ndarray], interpolation: str) -> list[Part]:
        """This run's six RotatedMNIST environments."""
        import torch

        images, labels = mnist
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(self.seed))
        count, parts = len(digits.ANGLES), []
        for index, angle in enumerate(digits.ANGLES):
            rows = order[index::count].numpy()
            parts.append(
                Part(Images.of(digits.Rotated(images[rows], angle, interpolation)), labels[rows])
            )
        return parts

    def incomparable(self, index: int) -> str:
        """Why environment `index`'s logged accuracies cannot be recomputed; empty if they can."""
        if self.logged_step != self.steps - 1:
            return f"last logged at step {self.logged_step}, but saved at step {self.steps - 1}"
        augmented = self.dataset != "RotatedMNIST" and self.hparams.get("data_augmentation")
        return "logged on augmented images" if augmented and index not in self.test_envs else ""


def sweep(
    folder: Path, dataset: str, algorithms: Sequence[str] = ()
) -> tuple[list[Run], dict[str, str]]:
    """The usable runs on `dataset` in a sweep folder, and the reason for each one left out."""
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Set `domainbed` to a sweep's output_dir.")
    if extra := set(algorithms) - PREDICTS_WITH.keys() - REFUSED.keys():
        raise unknown("algorithm", min(extra), PREDICTS_WITH)
    runs, left_out = [], {}
    inner = sorted(path for path in folder.iterdir() if path.is_dir() and path.name[0] != ".")
    for path in [folder] if (folder / "results.jsonl").exists() else inner:
        try:
            run = Run.read(path)
            if run.dataset != dataset or (algorithms and run.algorithm not in algorithms):
                continue
            refuse_unsupported(run.algorithm, run.hparams)
            runs.append(run)
        except UserError as error:
            left_out[str(path)] = str(error)
    return runs, left_out
