"""Resolving `auto` while planning, without importing torch."""

import os
import shutil
import subprocess
from pathlib import Path

from shiftgauge.models.architecture import DIGITS, HEAD
from shiftgauge.workflow.config import Study, merged


def _output(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def gpus() -> int:
    """How many GPUs jobs on this host can use."""
    present = sum(line.startswith("GPU ") for line in _output("nvidia-smi", "-L").splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    return min(present, sum(name not in ("", "-1") for name in visible.split(",")))


def cpu_has_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and "_bf16" in info.read_text()


def settled(study: Study, cluster: bool) -> Study:
    """The study with a definite device and precision."""
    device, precision = study.device, study.training.precision
    if device == "auto":
        found = "gpu" in _output("sinfo", "--noheader", "--format=%G") if cluster else gpus()
        device = "cuda" if found else "cpu"
    if precision == "auto":
        narrow = (n.name == HEAD or (n.name == DIGITS and n.width < 32) for n in study.network)
        wide = not all(narrow)
        pays = device == "cuda" or (wide and not cluster and cpu_has_bfloat16())
        precision = "bfloat16" if pays else "float32"
    kinds = {study.batch_norm_of(network) for network in study.network}
    batch_norm = kinds.pop() if len(kinds) == 1 else "auto"
    training = study.training.model_copy(update={"precision": precision, "batch_norm": batch_norm})
    # Projection Norm trains copies of the model, so it does that as the model was trained.
    settings = merged({"projnorm": {"bfloat16": precision == "bfloat16"}}, study.settings)
    return study.model_copy(update={"device": device, "training": training, "settings": settings})
