"""Training many heads on the same features as one batched product.

All heads see the same rows and dropout masks at each step, and a head with a smaller batch takes
the first of them. So a head's weights do not depend on which others it is trained with.

Two things make it fast. The gradients are written out, since autograd's bookkeeping would cost more
than the products. And each head's weights are held divided by its learning rate: an optimiser with
a rate of 1 then moves every head by its own rate.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shiftgauge.models.networks import Network
from shiftgauge.training.optimiser import learning_rate, make_optimiser
from shiftgauge.training.recipe import Recipe

BLOCK = 50  # steps whose rows are drawn at once
MASKS = 4096  # dropout masks, from which each row draws one


def _layers(network: Network) -> list[nn.Linear]:
    return [layer for layer in network.modules() if isinstance(layer, nn.Linear)]


def drawn(sizes: np.ndarray, batch_size: int, seed: int, block: int) -> tuple[np.ndarray, ...]:
    """Row and mask numbers, (BLOCK, batch_size × environments). A larger batch only adds some."""
    uniform = np.random.default_rng([seed, block]).random((batch_size, 2, BLOCK, len(sizes)))
    rows, masks = uniform[:, 0] * sizes + sizes.cumsum() - sizes, uniform[:, 1] * MASKS
    return tuple(each.astype(int).transpose(1, 0, 2).reshape(BLOCK, -1) for each in (rows, masks))


def dropout_masks(features: int, dropout: float, seed: int) -> Tensor:
    kept = np.random.default_rng(seed).random((MASKS, features)) >= dropout
    return torch.tensor(kept / (1 - dropout), dtype=torch.float32)


class ManyHeads:
    """The `networks` share their architecture, and the `recipes` all but the drawn settings.

    `data` has each source environment's features and labels. Below, H counts the heads and B rows.
    """

    def __init__(
        self,
        networks: Sequence[Network],
        recipes: Sequence[Recipe],
        data: Sequence[tuple[np.ndarray, np.ndarray]],
        seed: int,
        device: torch.device,
    ) -> None:
        self.networks, self.recipe, self.seed, self.steps_done = networks, recipes[0], seed, 0
        architecture, self.sizes = networks[0].architecture, np.array([len(y) for _, y in data])
        self.dtype = getattr(torch, self.recipe.precision)  # of the products with the features

        # A last feature of 1 makes the bias one more weight.
        x, labels = (torch.from_numpy(np.concatenate(each)) for each in zip(*data, strict=True))
        self.x = F.pad(networks[0].normalise(x).flatten(1), (0, 1), value=1).to(device, self.dtype)
        self.labels = F.one_hot(labels, len(architecture.classes)).float().to(device)
        masks = dropout_masks(architecture.channels, architecture.dropout, seed)
        self.masks = F.pad(masks, (0, 1), value=1).to(device, self.dtype)

        def by_head(setting: str) -> Tensor:
            values = [getattr(recipe, setting) for recipe in recipes]
            return torch.tensor(values, dtype=torch.float32, device=device).view(-1, 1, 1)

        self.rates, batches = by_head("learning_rate"), by_head("batch_size") * len(data)
        self.decays = by_head("weight_decay") * self.rates
        self.largest_batch = max(recipe.batch_size for recipe in recipes)
        places = torch.arange(self.largest_batch * len(data), device=device)
        self.row_weights = (places < batches) / batches  # (H, 1, B)

        self.weights = [  # each (H, outputs, inputs + 1)
            torch.stack([torch.column_stack([each.weight, each.bias]) for each in layers])
            .detach()
            .to(device)
            / self.rates
            for layers in zip(*map(_layers, networks), strict=True)
        ]
        self.plain = self.recipe.model_copy(update={"learning_rate": 1.0, "weight_decay": 0.0})
        self.share = torch.ones((), device=device)  # of each head's rate, by the schedule
        self.optimiser = make_optimiser(self.weights, self.plain, self.share)

    def _batches(self, end: int) -> Iterator[tuple[Tensor, Tensor]]:
        """For each step, features (B, D + 1) and one-hot labels (K, B)."""
        for block in range(self.steps_done // BLOCK, -(-end // BLOCK)):
            steps = slice(max(0, self.steps_done - block * BLOCK), end - block * BLOCK)
            rows, masks = (
                torch.from_numpy(each[steps]).to(self.x.device)
                for each in drawn(self.sizes, self.largest_batch, self.seed, block)
            )
            x = F.embedding(rows, self.x)
            if self.networks[0].architecture.dropout:
                x *= F.embedding(masks, self.masks)
            yield from zip(x, F.embedding(rows, self.labels).mT.contiguous(), strict=True)

    def _set_gradients(self, x: Tensor, labels: Tensor) -> None:
        first, *later = self.weights
        z = first.flatten(0, 1).to(self.dtype) @ x.T
        z = z.unflatten(0, first.shape[:2]) * self.rates  # (H, outputs, B)
        inputs = []  # of the later layers
        for weight in later:
            inputs.append(F.pad(z.relu(), (0, 0, 0, 1), value=1))
            z = (weight @ inputs[-1]) * self.rates
        error = z.softmax(1).sub_(labels).mul_(self.row_weights)  # the loss's gradient in z
        for weight, own in zip(later[::-1], inputs[::-1], strict=True):
            weight.grad = error @ own.mT
            error = (weight[..., :-1].mT @ error) * self.rates * (own[:, :-1] > 0)
        first.grad = (error.flatten(0, 1).to(self.dtype) @ x).float().view_as(first)

    def _step(self, x: Tensor, labels: Tensor) -> None:
        self._set_gradients(x, labels)
        share = learning_rate(self.plain, self.steps_done)
        for weight in self.weights:
            if self.recipe.optimizer == "adamw":
                weight *= 1 - share * self.decays
            else:
                weight.grad.addcmul_(weight, self.decays)  # type: ignore[union-attr]
        self.share.fill_(share)
        self.optimiser.step()
        self.steps_done += 1

    @torch.no_grad()
    def train_until(self, step: int) -> None:
        """The networks then hold their weights at that step."""
        for x, labels in self._batches(step):
            self._step(x, labels)
        for weights, *layers in zip(self.weights, *map(_layers, self.networks), strict=True):
            for layer, own in zip(layers, weights * self.rates, strict=True):
                layer.weight.copy_(own[:, :-1])
                layer.bias.copy_(own[:, -1])
