"""Where things lie in the store. Every name is a digest of what the file depends on."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Store:
    root: Path

    def environment(self, key: str) -> Path:
        return self.root / f"data/{key}.npy"

    def weights(self, key: str) -> Path:
        return self.root / f"weights/{key}.safetensors"

    def model(self, model_id: str) -> Path:
        return self.root / "models" / model_id

    def checkpoint(self, model_id: str, step: int) -> Path:
        return self.model(model_id) / f"step-{step}.safetensors"

    def outputs(self, model_id: str, step: int, kind: str, key: str) -> Path:
        return self.model(model_id) / f"{kind}-{step}-{key}.safetensors"

    def values(self, model_id: str, step: int, family: str, key: str) -> Path:
        return self.model(model_id) / f"values/{family}-{step}-{key}.json"

    @property
    def claims(self) -> Path:
        """A file per study, listing the models whose checkpoints it keeps."""
        return self.root / "claims"

    # What Snakemake sees. Deleting `jobs/` reruns the jobs, which find their work done.

    @property
    def hashes(self) -> Path:
        return self.root / "jobs/hashes.json"

    def plan(self, key: str) -> Path:
        return self.root / f"jobs/plans/{key}.json"

    def downloaded(self, key: str) -> Path:
        return self.root / f"jobs/download/{key}"

    def trained(self, key: str) -> Path:
        return self.root / f"jobs/train/{key}.json"

    def forwarded(self, key: str, kind: str) -> Path:
        return self.root / f"jobs/forward/{key}.{kind}.json"

    def measured(self, family: str, key: str) -> Path:
        return self.root / f"jobs/measure/{family}/{key}.parquet"

    def example(self, key: str) -> Path:
        return self.root / f"jobs/example/{key}.json"

    def trigger(self, key: str) -> Path:
        return self.root / f"jobs/stale/{key}"

    def pruned(self, key: str) -> Path:
        return self.root / f"jobs/prune/{key}"
