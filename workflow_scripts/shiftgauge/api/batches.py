"""Whatever a user passes to a torch model, as a stream of (inputs, labels) batches."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import (
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    default_collate,
)

from shiftgauge.api import arrays
from shiftgauge.api.data import Arguments, is_raw, split
from shiftgauge.errors import UserError

Batch = tuple[Any, Any]  # labels are None where they do not come with the batches
READ_AT_ONCE = 64


def rows_of(inputs: Any, rows: slice | list[int]) -> Any:
    """Some rows of an array, or of each array in a dict or tuple."""
    if isinstance(inputs, Mapping):
        return {name: each[rows] for name, each in inputs.items()}
    return tuple(each[rows] for each in inputs) if isinstance(inputs, tuple) else inputs[rows]


def length(inputs: Any) -> int:
    if isinstance(inputs, Mapping):
        return len(next(iter(inputs.values()), ()))
    return len(inputs[0] if isinstance(inputs, tuple) else inputs)


def _in_order(loader: DataLoader) -> DataLoader:
    """A shuffling loader without the shuffle, so that row numbers are the dataset's."""
    sampler = loader.sampler
    if not isinstance(sampler, RandomSampler) or sampler.replacement or not loader.batch_size:
        return loader
    options: dict[str, Any] = {"collate_fn": loader.collate_fn, "num_workers": loader.num_workers}
    return DataLoader(loader.dataset, loader.batch_size, **options)


def _collated(examples: list[Any]) -> Batch:
    inputs, labels = (list(each) for each in zip(*map(split, examples), strict=True))
    try:
        if isinstance(inputs[0], Mapping):  # whose token ids may be lists
            inputs = [
                {name: np.asarray(value) for name, value in x.items() if not is_raw(value)}
                for x in inputs
            ]
        joined = inputs if is_raw(inputs[0]) else default_collate(inputs)
    except (TypeError, RuntimeError) as error:
        raise UserError(f"The dataset must give tensors of one shape: {error}") from error
    joined = tuple(joined) if isinstance(inputs[0], tuple) else joined
    return joined, None if labels[0] is None else np.stack([*map(arrays.as_array, labels)])


def _is_dataset(inputs: Any) -> bool:
    indexed = hasattr(inputs, "__getitem__") and not isinstance(inputs, list | tuple)
    return isinstance(inputs, IterableDataset) or indexed


def _is_one_block(inputs: Any) -> bool:
    """Whether `inputs` can be cut by `rows_of`, and is no dataset or series of batches."""
    if isinstance(inputs, list):
        return not inputs or is_raw(inputs[0])
    is_array = hasattr(inputs, "shape") and not hasattr(inputs, "features")
    return is_array or isinstance(inputs, Mapping | Arguments)


def batches(inputs: Any, size: int | None = None) -> Iterator[Batch]:
    if isinstance(inputs, Replayed):
        yield from inputs
    elif isinstance(inputs, Path):
        yield from ((x, None) for x in arrays.chunks(inputs, "images"))
    elif _is_one_block(inputs):
        step = size or (READ_AT_ONCE if isinstance(inputs, list) else 1024)
        for start in range(0, length(inputs), step):
            yield rows_of(inputs, slice(start, start + step)), None
    elif _is_dataset(inputs):
        yield from DataLoader(inputs, size or READ_AT_ONCE, collate_fn=_collated)
    elif isinstance(inputs, Iterable):
        for batch in _in_order(inputs) if isinstance(inputs, DataLoader) else inputs:
            two_raw = isinstance(batch, list | tuple) and batch and is_raw(batch[0])
            x, labels = (batch, None) if two_raw else split(batch)
            yield list(x) if isinstance(x, tuple) and is_raw(x[0]) else x, labels
    else:
        raise UserError(f"Cannot read data from a {type(inputs).__name__}.")


class Replayed:
    """A stream kept in a temporary file, so that several models see the same rows in one order."""

    def __init__(self, inputs: Any) -> None:
        self.file, self.count = tempfile.TemporaryFile(), 0  # noqa: SIM115 (closed with this object)
        for batch in batches(inputs):
            pickle.dump(batch, self.file)
            self.count += 1

    def __iter__(self) -> Iterator[Batch]:
        self.file.seek(0)
        return (pickle.load(self.file) for _ in range(self.count))

    def __del__(self) -> None:
        self.file.close()


def repeatable(inputs: Any) -> Any:
    """`inputs`, in a form that gives the same rows each time."""
    if isinstance(inputs, DataLoader):
        same = isinstance(_in_order(inputs).sampler, SequentialSampler)
    else:
        same = isinstance(inputs, Path) or (
            hasattr(inputs, "__getitem__") and not isinstance(inputs, IterableDataset)
        )
    return inputs if same else Replayed(inputs)
