"""Any torch classifier, behind the few operations that measures need."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from shiftgauge.data.images import Images
from shiftgauge.errors import Missing, UserError, unknown
from shiftgauge.models.loading import Saved
from shiftgauge.models.networks import Network, place


@contextmanager
def full_precision() -> Iterator[None]:
    """GPUs round convolutions to TensorFloat-32 unless told not to."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def _scores(output: Any, count: int) -> Tensor:
    """The one tensor of class scores in whatever a model returned."""
    output = (
        output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    )
    if isinstance(output, tuple | list):
        found = [item for item in output if isinstance(item, Tensor) and item.dim() == 2]
        if len(found) != 1:
            raise UserError(
                f"The model returns a tuple with {len(found)} matrices, so its logits are "
                "ambiguous. Wrap it in a module that returns only the logits."
            )
        output = found[0]
    if not isinstance(output, Tensor):
        raise UserError("The model must return logits: a tensor, or an output with `logits`.")
    if output.dim() != 2 or len(output) != count or output.shape[1] < 2:
        raise UserError(
            f"The model returns shape {tuple(output.shape)} for {count} inputs; expected "
            f"({count}, classes). For a single logit z, return the two columns (0, z)."
        )
    return output


class Classifier(nn.Module):
    """Takes over `module`: evaluation mode, float32, frozen. Calling it gives logits."""

    def __init__(
        self,
        module: nn.Module | Saved,
        device: torch.device,
        features: str | None = None,
        batch_size: int | None = None,
    ) -> None:
        super().__init__()
        self.saved = module if isinstance(module, Saved) else None
        self.module = module.network if isinstance(module, Saved) else module
        self.module.float().requires_grad_(False).to(device)
        if self.saved:  # a user's model may count on its own memory layout
            place(self.module, device)
        self.eval()
        self.device, self.features, self.batch_size = device, features, batch_size
        self.returns_probabilities = False
        layers = dict(self.module.named_modules())
        if features is not None and features not in layers:
            raise unknown("layer", features, layers)

    def forward(self, x: Tensor) -> Tensor:
        scores = _scores(self.module(x), len(x))
        return scores.clamp(min=1e-37).log() if self.returns_probabilities else scores

    def outputs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and features: the named layer's output, or else the last linear layer's input."""
        seen: dict[str, Tensor] = {}
        if self.features is None:
            layers = [m for m in self.module.modules() if isinstance(m, nn.Linear)]
            hooks = [
                m.register_forward_pre_hook(lambda _, args: seen.update(f=args[0])) for m in layers
            ]
        else:

            def keep(layer: nn.Module, inputs: object, output: object) -> None:
                if isinstance(output, Tensor):
                    seen["f"] = output.clone()  # a later layer may work in place

            hooks = [self.module.get_submodule(self.features).register_forward_hook(keep)]
        try:
            logits = self(x)
        finally:
            for hook in hooks:
                hook.remove()
        if "f" not in seen or len(seen["f"]) != len(x):
            raise Missing("no layer gives one feature vector per image; name one with `features`")
        f = seen["f"]
        return logits, f.mean((2, 3)) if f.dim() == 4 else f.flatten(1)

    def prepare(self, images: Any) -> Tensor:
        """The network's input. Only this project's networks know what to do with raw pixels."""
        x = torch.as_tensor(images).to(self.device)
        if not isinstance(self.module, Network):
            return x.float() if x.is_floating_point() else x
        return self.module.normalise(x / 255 if x.dtype == torch.uint8 else x.float())

    def batches(self, images: Images, shrink: int = 1) -> Iterator[Tensor]:
        """`images` as network inputs, in batches `shrink` times smaller than usual."""
        if not len(images):
            return
        size = self.batch_size
        if size is None:
            pixels = self.prepare(images[:1].read())[0].numel()
            size = min(64, max(4, 1_200_000 // pixels)) * (1 if self.device.type == "cpu" else 8)
        size = max(1, size // shrink)
        for start in range(0, len(images), size):
            yield self.prepare(images[start : start + size].read())
