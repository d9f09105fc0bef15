"""The one forward pass that all families share."""

import numpy as np
import torch

from shiftgauge.measures.case_building import Parts
from shiftgauge.measures.classifier import Classifier, full_precision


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
            logit_blocks, feature_blocks, seen = [], [], 0
            with torch.inference_mode(), full_precision():
                for x in model.batches(part.images):
                    z, f = model.outputs(x)
                    logit_blocks.append(z)
                    feature_blocks.append(f[: max(0, kept - seen)].clone())
                    seen += len(x)
            logits, features = (torch.cat(b).cpu().numpy() for b in (logit_blocks, feature_blocks))
        found["logits"][key], found["features"][key], previous = logits, features[:kept], rows
    return found
