"""What a family is given: one model's view of its source and of one target."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shiftgauge.data.images import Images
from shiftgauge.errors import Missing, UserError

if TYPE_CHECKING:
    import torch

    from shiftgauge.measures.classifier import Classifier

LOG_ZERO = float(np.log(1e-37))  # the logit that stands for a probability of 0
Values = Mapping[str, float | np.floating | Missing]


class _Absent:
    def __init__(self, need: str) -> None:
        self.need = need

    def _refuse(self, *args: object, **kwargs: object) -> Any:
        raise UserError(f'A measure used something it did not declare. Add "{self.need}" to NEEDS.')

    __getattr__ = __getitem__ = __call__ = __len__ = __array__ = _refuse


def absent(need: str) -> Any:
    """Stands in for what a family did not ask for, and says so if it is used."""
    return _Absent(need)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


class Shared:
    def once[T](self, function: Callable[..., T], *args: Hashable) -> T:
        """`function(self, *args)`, computed once however many targets ask for it."""
        done = vars(self).setdefault("_done", {})
        if (function, args) not in done:
            done[function, args] = function(self, *args)
        return done[function, args]


@dataclass(frozen=True, eq=False)
class Sample(Shared):
    """Examples in random order, with no labels. Features and images may cover only the first."""

    logits: np.ndarray  # (N, K), float64
    features: np.ndarray = field(default_factory=lambda: absent("features"))  # (M, D), float32
    images: Images = field(default_factory=lambda: absent("model"))

    def __len__(self) -> int:
        return len(self.logits)

    @cached_property
    def probabilities(self) -> np.ndarray:
        return np.exp(log_softmax(self.logits))

    @cached_property
    def predictions(self) -> np.ndarray:
        return self.logits.argmax(1)

    def select(self, rows: np.ndarray) -> Self:
        """These rows. They must ascend, unless features and images cover every row."""
        columns = {name: getattr(self, name) for name in self.__dataclass_fields__}
        present = {name: c for name, c in columns.items() if not isinstance(c, _Absent)}
        return replace(self, **{name: c[rows[rows < len(c)]] for name, c in present.items()})

    def take(self, count: int) -> Self:
        return self.select(np.arange(min(count, len(self))))


@dataclass(frozen=True, eq=False, kw_only=True)
class Labelled(Sample):
    labels: np.ndarray
    environments: np.ndarray  # the number of each row's environment

    def by_environment(self) -> list["Labelled"]:
        numbers = np.unique(self.environments)
        return [self.select(np.flatnonzero(self.environments == number)) for number in numbers]

    def mean(self, values: np.ndarray) -> float:
        """The mean over environments of each one's mean, as `source_error` weights them."""
        counts = np.bincount(self.environments)
        return float(
            np.mean(np.bincount(self.environments, values)[counts > 0] / counts[counts > 0])
        )

    @cached_property
    def error(self) -> float:
        return self.mean(self.predictions != self.labels)

    @cached_property
    def prior(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=self.logits.shape[1]) / len(self)

    def unlabelled(self) -> Sample:
        return Sample(self.logits, self.features, self.images)


@dataclass(frozen=True, eq=False)
class Pool(Shared):
    """Each model of a pool, on the same rows."""

    validation: Sequence[Labelled]
    target: Sequence[Sample]


@dataclass(frozen=True)
class Case:
    source: Labelled  # a sample of the training images
    validation: Labelled  # held-out source images
    target: Sample
    seed: int = 0
    values: Mapping[str, float] = field(default_factory=dict)  # of USES; NaN where missing
    # Given only to a family whose NEEDS names them:
    model: "Classifier" = field(default_factory=lambda: absent("model"))
    device: "torch.device" = field(default_factory=lambda: absent("device"))
    pool: Pool = field(default_factory=lambda: absent("pool"))
    member: int = 0  # this model's place in the pool
    labelled_target: Labelled = field(default_factory=lambda: absent("target_labels"))
    scoring: Labelled = field(default_factory=lambda: absent("target_labels"))
