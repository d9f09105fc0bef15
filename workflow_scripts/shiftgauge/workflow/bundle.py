"""The Snakefile, its default config and its profiles, in a wheel or in a checkout."""

import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import yaml

from shiftgauge.errors import UserError
from shiftgauge.fingerprint import PACKAGE

ROOT = PACKAGE / "bundle" if (PACKAGE / "bundle").is_dir() else PACKAGE.parents[1]


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(path.read_bytes()) or {})
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read the config {path}: {error}") from error


def own_measure_files() -> list[Path]:
    """The measure files that ./config.yaml names."""
    named = _read(Path("config.yaml")).get("measure_files") or []
    return [Path(name) for name in (named.split(",") if isinstance(named, str) else named)]


def read_config(files: list[Path], overrides: list[str]) -> dict[str, Any]:
    """What Snakemake would see: the defaults, ./config.yaml, `files`, then KEY=VALUE pairs."""
    from shiftgauge.workflow.config import merged

    config: dict[str, Any] = {}
    for path in [ROOT / "config.yaml", *filter(Path.exists, [Path("config.yaml")]), *files]:
        config = merged(config, _read(path))
    for pair in overrides:
        try:
            key, value = pair.split("=", 1)
            config = merged(config, {key: yaml.load(value, yaml.BaseLoader)})
        except (ValueError, yaml.YAMLError) as error:
            raise UserError(f"--config takes KEY=VALUE, not '{pair}'.") from error
    return config


def run_snakemake(arguments: list[str]) -> NoReturn:
    """Become Snakemake on the bundled workflow, in the current folder."""
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(ROOT / "Snakefile")]
    arguments = [
        part for a in arguments for part in (a.split("=") if a == "--profile=slurm" else [a])
    ]
    for index, argument in enumerate(arguments[:-1]):
        if (argument, arguments[index + 1]) == ("--profile", "slurm") and not Path(
            "slurm"
        ).exists():
            arguments[index + 1] = str(ROOT / "slurm")
    if not any(a.startswith(("-c", "--cores", "-j", "--jobs", "--profile")) for a in arguments):
        command += ["--cores", "all"]
    if not any(a.startswith("--workflow-profile") for a in arguments):
        command.append(f"--workflow-profile={ROOT / 'profiles/default'}")
    os.execv(sys.executable, command + arguments)
