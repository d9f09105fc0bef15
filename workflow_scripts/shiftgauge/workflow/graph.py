"""The plan as Snakemake sees it: each job's inputs and resources."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shiftgauge.data.datasets import Dataset, Environment
from shiftgauge.files import digest, write_bytes, write_json
from shiftgauge.fingerprint import PACKAGE, fingerprint
from shiftgauge.workflow.plan import Plan, PlannedStudy, Shard

KINDS = ("logits", "features")


class Graph:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.store = plan, plan.store
        studies = plan.studies.values()
        self.training = {shard.trained: shard for shard in plan.shards.values()}
        self.environments: dict[str, Environment] = {
            e.key: e for planned in studies for e in planned.environments.values()
        }
        self.downloads: dict[str, tuple[Dataset, str]] = {
            self._download_key(s.dataset, name): (s.dataset, name)
            for s in studies
            for name in s.dataset.downloads
        }
        self.weights = {s.architecture.pretrained: s for s in studies if s.architecture.pretrained}
        # By shard, the measure jobs that read what pruning may delete.
        self.readers: dict[str, list[str]] = {key: [] for key in plan.shards}
        for key, job in plan.measuring.items():
            if {"model", "features"} & set(plan.family_of(job).family.needs):
                for shard in job.shards:
                    self.readers[shard].append(key)
        self.pruning = {
            digest(key, self.readers[key], sorted(keep)): key
            for key, shard in plan.shards.items()
            if not {"checkpoints", "features"} <= set(keep := self._study(shard).study.keep)
        }

    def _study(self, shard: Shard) -> PlannedStudy:
        return self.plan.studies[shard.study]

    @staticmethod
    def _download_key(dataset: Dataset, name: str) -> str:
        return digest(str(dataset.path), name, dataset.downloads[name].checksum)

    def decode_inputs(self, key: str) -> list[Path]:
        environment = self.environments[key]
        dataset = environment.dataset
        return [
            self.store.downloaded(self._download_key(dataset, name))
            for name in dataset.downloads_for(environment.name)
            if not dataset.destination(name).exists()
        ]

    def _data(self, shard: Shard, names: list[str]) -> list[Path]:
        planned = self._study(shard)
        keys = [planned.environments[name].key for name in names]
        if planned.study.domainbed and planned.dataset.kind == "rotated-mnist":
            return self.decode_inputs(keys[0])  # each run shuffles the digits its own way
        pretrained = planned.architecture.pretrained
        weights = [self.store.weights(pretrained)] if pretrained else []
        return [self.store.environment(key) for key in keys] + weights

    def train_inputs(self, key: str) -> list[Path]:
        shard = self.training[key]
        adopted = self._study(shard).study.domainbed
        return self._data(shard, shard.sources + (shard.targets if adopted else []))

    def forward_manifest(self, key: str) -> Path:
        return self.store.trained(self.plan.shards[key].trained)

    def forward_data(self, key: str) -> list[Path]:
        shard = self.plan.shards[key]
        return self._data(shard, shard.sources + shard.targets)

    def _measured(self, keys: list[str]) -> list[Path]:
        return [self.store.measured(self.plan.measuring[key].family, key) for key in keys]

    def measure_inputs(self, key: str) -> list[Path]:
        job = self.plan.measuring[key]
        needs = self.plan.family_of(job).family.needs
        kinds = KINDS if "features" in needs else KINDS[:1]
        inputs = [self.store.forwarded(shard, kind) for shard in job.shards for kind in kinds]
        if "model" in needs:
            inputs += [self.forward_manifest(shard) for shard in job.shards]
        return inputs + self._measured(job.uses)

    def measure_data(self, key: str) -> list[Path]:
        return self.forward_data(self.plan.measuring[key].shards[0])

    def prune_inputs(self, key: str) -> list[Path]:
        shard = self.pruning[key]
        return [self.store.forwarded(shard, "logits"), *self._measured(self.readers[shard])]

    def gather_inputs(self) -> list[Path]:
        manifests = [self.store.forwarded(key, "logits") for key in self.plan.shards]
        example = [self.store.example(self.plan.example)] if self.plan.example else []
        manifests += [self.store.trained(shard.trained) for shard in self._keeping()]
        return manifests + example + self._measured(list(self.plan.measuring))

    def _keeping(self) -> list[Shard]:
        return [s for s in self.plan.shards.values() if "checkpoints" in self._study(s).study.keep]

    def pruned(self) -> list[Path]:
        return [self.store.pruned(key) for key in self.pruning]

    def _stamp(self, stage: str) -> tuple[Path, str]:
        """Where a results stage notes what it was made from, and a key for that as it is now."""
        if stage == "gather":
            described = [s.model_dump(mode="json") for s in self.plan.studies.values()]
            code = fingerprint(PACKAGE / "workflow/gather.py")
            key = digest(code, list(self.plan.measuring), self.plan.example, described)
        else:
            package = PACKAGE / {"tables": "analysis", "figures": "figures"}[stage]
            templates = [path.read_text("utf-8") for path in package.glob("*.html")]
            key = digest(fingerprint(package / "build.py"), templates)
        return self.plan.results / ".stamps" / stage, key

    @contextmanager
    def stamping(self, stage: str) -> Iterator[None]:
        path, key = self._stamp(stage)
        path.unlink(missing_ok=True)
        yield
        write_bytes(path, key.encode())

    def if_stale(self, stage: str) -> list[Path]:
        """A brand-new input for a results stage that is out of date, so that it runs again.

        Results have fixed names, and Snakemake builds no missing input for a file that exists.
        """
        path, key = self._stamp(stage)
        needed = self.gather_inputs() if stage == "gather" else []
        if all(file.exists() for file in (path, *needed)) and path.read_text() == key:
            return []
        write_bytes(trigger := self.store.trigger(key), str(time.time_ns()).encode())
        return [trigger]

    def resources(self, stage: str, key: str, attempt: int) -> dict[str, int]:
        heavy = True
        if stage == "measure":
            job = self.plan.measuring[key]
            key, heavy = job.shards[0], self.plan.family_of(job).family.on_device
        study = self._study((self.training if stage == "train" else self.plan.shards)[key]).study
        return {
            "threads": study.threads if heavy else 1,
            "gpu": int(heavy and study.device == "cuda"),
            "mem_mb": attempt * (study.memory_mb if heavy else study.memory_mb // 2),
            "runtime": attempt * (study.minutes if heavy else max(1, study.minutes // 4)),
        }

    def forget_what_is_gone(self) -> None:
        """Remove each manifest that lists a deleted or replaced file, so that its job reruns."""
        for key, shard in self.plan.shards.items():
            saved = [(model.id, step) for model, step in shard.checkpoints()]
            manifest = self.store.trained(shard.trained)
            if manifest.exists() and not self._study(shard).study.domainbed:
                # Another study may have trained a lost model again, to other weights on a GPU.
                listed, files = (
                    manifest.stat().st_mtime,
                    (self.store.checkpoint(*at) for at in saved),
                )
                if not all(file.exists() and file.stat().st_mtime <= listed for file in files):
                    manifest.unlink()
            for kind in KINDS:
                manifest = self.store.forwarded(key, kind)
                files = (self.store.outputs(*at, kind, shard.outputs) for at in saved)
                if manifest.exists() and not all(file.exists() for file in files):
                    manifest.unlink()
        for key, (dataset, name) in self.downloads.items():
            if not dataset.destination(name).exists():
                self.store.downloaded(key).unlink(missing_ok=True)

    def claim(self) -> None:
        """Record which checkpoints this study keeps, so that no other study prunes them."""
        claims = self.store.claims / f"{digest(str(self.plan.results.resolve()))}.json"
        write_json(claims, [model.id for shard in self._keeping() for model in shard.models])
