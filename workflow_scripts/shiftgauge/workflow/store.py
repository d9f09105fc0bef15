"""Where things lie in the store. Every name holds a digest of what the file depends on."""

import re
from dataclasses import dataclass
from pathlib import Path

from shiftgauge.files import read_json


def slug(text: str) -> str:
    """A user's name for something, made safe for a path, a wildcard and a shell."""
    return re.sub(r"[^\w.+-]", "_", text).lstrip(".-")[:50] or "_"


@dataclass(frozen=True)
class Store:
    root: Path

    def environment(self, key: str) -> Path:
        return self.root / f"data/{key}.npy"

    def weights(self, key: str) -> Path:
        return self.root / f"weights/{key}.safetensors"

    def encoder(self, key: str) -> Path:
        """A Hugging Face model's folder."""
        return self.root / f"weights/{key}"

    def model(self, model_id: str) -> Path:
        return self.root / "models" / model_id

    def checkpoint(self, model_id: str, step: int) -> Path:
        return self.model(model_id) / f"step-{step}.safetensors"

    def record(self, model_id: str, step: int, key: str) -> Path:
        """What is known of a checkpoint. It stays when the checkpoint is deleted."""
        return self.model(model_id) / f"record-{step}-{key or 'own'}.json"

    def outputs(self, model_id: str, step: int, kind: str, key: str) -> Path:
        return self.model(model_id) / f"{kind}-{step}-{key}.safetensors"

    def values(self, model_id: str, step: int, family: str, key: str) -> Path:
        return self.model(model_id) / f"values/{family}-{step}-{key}.json"

    @property
    def claims(self) -> Path:
        """A file per study, listing the models whose checkpoints it keeps."""
        return self.root / "claims"

    def claimed(self, but: Path | None = None) -> set[str]:
        """The models whose checkpoints some study keeps, leaving out the claim `but`."""
        files = (file for file in self.claims.glob("[!.]*.json") if file != but)
        return {model for file in files for model in read_json(file)}

    @property
    def studies(self) -> Path:
        """A folder per study, with the plan of its results and of any later run."""
        return self.root / "studies"

    @property
    def results(self) -> Path:
        """Where results are made, before they replace a study's folder."""
        return self.root / "results"

    @property
    def jobs(self) -> Path:
        """What Snakemake sees. Deleting it reruns the jobs, which find their work done."""
        return self.root / "jobs"

    @property
    def hashes(self) -> Path:
        return self.jobs / "hashes.json"
