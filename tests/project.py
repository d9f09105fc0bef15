"""A working folder in which tests run the real Snakemake."""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from PIL import Image

from preloading import with_preloading
from shiftgauge.workflow.bundle import read_config
from shiftgauge.workflow.config import merged
from shiftgauge.workflow.planner import make_plan

ROOT = Path(__file__).parents[1]
TINY = {
    "dataset": "RotatedMNIST-5k",
    "conditions": [[0, 15]],
    "trials": 2,
    "network": {"width": 8},
    "training": {
        "steps": 30,
        "learning_rate": "10^U(-2.5, -1.5)",
        "batch_size": 4,
        "precision": "float32",
    },
    "measures": ["entropy_target", "jacobian", "confidence"],
    "settings": {"jacobian": {"samples": 8}},
    "samples": 40,
    "device": "cpu",
    "memory_mb": 1000,
}
PRESENTING = {"gather", "tables", "figures", "publish", "all"}


def write_images(root, environments=("one", "two", "three"), classes=("dark", "light"), count=12):
    """Noisy 16 px images whose brightness gives their class."""
    rng = np.random.default_rng(0)
    for environment in environments:
        for label, name in enumerate(classes):
            (folder := root / environment / name).mkdir(parents=True)
            for i in range(count):
                pixels = rng.integers(0, 120, (16, 16, 3)) + label * 130 // max(1, len(classes) - 1)
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{i}.png")
    return root


def write_program(folder, name, script):
    """A stand-in for a program. Gives a PATH on which it comes first."""
    (path := folder / "bin" / name).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return f"{path.parent}{os.pathsep}{os.environ['PATH']}"


def plan_of(folder, cluster=None, **config):
    base = {"data_dir": folder / "data", "store": folder / "store", "results": folder / "results"}
    return make_plan(merged(read_config([], []), base | config), cluster)


def tiny(**study):
    return {"study": "tiny", "studies": {"tiny": merged(TINY, study)}}


def photos(path="photos", **study):
    """The config of a tiny study on an image folder."""
    own = {"dataset": "photos", "conditions": [["one"]], "image_size": 16}
    return tiny(**own | study) | {"datasets": {"photos": {"path": str(path)}}}


class Project:
    def __init__(self, folder, config=None, own_code=False, preloaded=True):
        """`own_code` runs a copy of the source, which a test can edit.

        Without `preloaded`, every process starts as a user's does. See preloading.py.
        """
        self.folder, self.env, self.preloaded = folder, dict(os.environ), preloaded
        folder.mkdir(exist_ok=True)
        self.configure(config or tiny())
        if own_code:
            code = folder / "code"
            for name in ("workflow_scripts", "rules", "profiles", "envs"):
                shutil.copytree(ROOT / name, code / name, dirs_exist_ok=True)
            for name in ("Snakefile", "config.yaml"):
                shutil.copy(ROOT / name, code)
            self.env["PYTHONPATH"] = str(code / "workflow_scripts")
            self.package = code / "workflow_scripts/shiftgauge"
        self.command = [sys.executable, "-m", "shiftgauge", "run"]

    def configure(self, config):
        (self.folder / "config.yaml").write_text(yaml.safe_dump(config))

    def start(self, *arguments):
        return subprocess.Popen(
            [*self.command, *arguments],
            cwd=self.folder,
            env=with_preloading(self.env) if self.preloaded else self.env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def run(self, *arguments, status=0):
        """Gives how many jobs of each rule ran; measure jobs are counted by family."""
        logs = set(self.folder.glob(".snakemake/log/*"))
        process = self.start(*arguments)
        self.output = process.communicate(timeout=600)[0]
        assert process.returncode == status, self.output[-6000:]
        new = set(self.folder.glob(".snakemake/log/*")) - logs
        self.log = min(new).read_text() if new else self.output
        rules = re.findall(r"^(?:local)?rule (\w+):", self.log, re.M)
        families = re.findall(r"^ +wildcards: .*family=(\w+)", self.log, re.M)
        return Counter([rule for rule in rules if not rule.endswith("measure")] + families)

    def costly(self, *arguments):
        """The jobs that would run, apart from gathering and presenting results."""
        return self.run("--dry-run", *arguments).keys() - PRESENTING

    def job_logs(self, stage):
        return "".join(path.read_text() for path in self.folder.glob(f"logs/{stage}/**/*.log"))

    def made(self, *arguments):
        """Run, and give what was computed: how many checkpoints and logits, and which families."""
        patterns = "step-*", "logits-*", "values/*"
        before = [self.files(pattern).items() for pattern in patterns]
        self.run(*arguments)
        new = [self.files(p).items() - old for p, old in zip(patterns, before, strict=True)]
        return len(new[0]), len(new[1]), {path.name.split("-")[0] for path, _ in new[2]}

    def table(self, name="measures"):
        return pd.read_parquet(self.folder / f"results/tiny/{name}.parquet")

    def files(self, pattern="step-*"):
        """Files of the models, with the time each was written."""
        return {p: p.stat().st_mtime_ns for p in self.folder.glob(f"store/models/*/{pattern}")}

    def edit(self, name, old, new):
        text = (self.package / name).read_text()
        assert old in text
        (self.package / name).write_text(text.replace(old, new))
