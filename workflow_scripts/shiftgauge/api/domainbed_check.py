"""`shiftgauge domainbed check`: a run's accuracies recomputed from the original files."""

from collections.abc import Iterator
from pathlib import Path

from shiftgauge.api.runners import Options
from shiftgauge.api.runners.modules import ModuleRunner
from shiftgauge.data import digits
from shiftgauge.data.datasets import Dataset, Environment
from shiftgauge.data.domainbed_runs import FOLDERS, Run
from shiftgauge.data.hashes import Hashes
from shiftgauge.data.images import Images, Part
from shiftgauge.errors import UserError
from shiftgauge.measures.domainbed_replay import Accuracy, Replay


def check(folder: Path, data_dir: Path, device: str | None = None) -> Iterator[Accuracy]:
    """Writes nothing."""
    run = Run.read(folder)
    if run.dataset not in FOLDERS:
        raise UserError(f"The run is on {run.dataset}; shiftgauge supports {', '.join(FOLDERS)}.")
    path = data_dir / FOLDERS[run.dataset]
    if not path.is_dir():
        raise UserError(f"There is no folder {path}. Give DomainBed's data_dir as --data-dir.")

    def environments(interpolation: str) -> list[Part]:
        if run.dataset == "RotatedMNIST":
            return run.rotated(digits.read_mnist(path), interpolation)
        dataset, parts = Dataset(path=path), []
        for name in dataset.reader.names():
            environment = Environment(name=name, dataset=dataset, size=224, raw=True)
            opened = dataset.reader.open(environment, Hashes())
            parts.append(Part(Images.of(opened.images), opened.labels))
        return parts

    model = ModuleRunner(folder, Options(device=device)).model
    return Replay(run, model, environments).accuracies()
