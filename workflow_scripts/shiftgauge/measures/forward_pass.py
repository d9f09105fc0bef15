"""The one forward pass that all families share."""

from functools import partial

import numpy as np
import torch

from shiftgauge.data.images import Images
from shiftgauge.measures.case_building import Parts
from shiftgauge.measures.classifier import Classifier, full_precision


@torch.no_grad()
def _logits_and_features(model: Classifier, images: Images, kept: int) -> list[np.ndarray]:
    logits, features, seen = [], [], 0
    with full_precision():
        for x in model.batches(images):
            z, f = model.outputs(x)
            # NumPy copies, since many small tensors fragment the heap.
            logits.append(z.cpu().numpy().copy())
            features.append(f[: max(0, kept - seen)].cpu().numpy().copy())
            seen += len(x)
    return [np.concatenate(blocks) for blocks in (logits, features)]


def outputs(model: Classifier, parts: Parts) -> dict[str, dict[str, np.ndarray]]:
    """The logits of every part and the features of its first rows, by kind and then by part."""
    found: dict[str, dict[str, np.ndarray]] = {"logits": {}, "features": {}}
    previous = None
    for key, (part, kept) in parts.items():
        # CIFAR-10-C is sampled and scored on the same rows.
        rows = part.images.row
        again = (
            key.startswith("scoring") and previous is not None and np.array_equal(rows, previous)
        )
        if not again:
            work = partial(_logits_and_features, model, part.images, kept)
            logits, features = model.within_memory(work)
        found["logits"][key], found["features"][key], previous = logits, features[:kept], rows
    return found
