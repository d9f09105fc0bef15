"""Any torch classifier, behind the few operations that measures need."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from shiftgauge.data.images import Images
from shiftgauge.device import within_memory
from shiftgauge.errors import Missing, UserError, unknown
from shiftgauge.models.architecture import HEAD
from shiftgauge.models.loading import Saved
from shiftgauge.models.networks import Network, place

MOST_SQUEEZE = 1024


@contextmanager
def _setting(holder: Any, name: str, value: Any) -> Iterator[None]:
    if (before := getattr(holder, name)) == value:
        yield
        return
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)


def full_precision() -> AbstractContextManager[None]:
    """GPUs round convolutions to TensorFloat-32 unless told not to."""
    cudnn: Any = torch.backends.cudnn
    try:
        cudnn.allow_tf32  # noqa: B018 (torch refuses this flag once its newer ones were set)
    except RuntimeError:
        return _setting(cudnn.conv, "fp32_precision", "ieee")
    return _setting(cudnn, "allow_tf32", False)


class _Detaching(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return function(*args, **(kwargs or {}))


def _can_be_copied(value: Any) -> bool:
    try:
        if not isinstance(value, Tensor | nn.Module):
            copy.copy(value)
    except (TypeError, RuntimeError):
        return False
    return True


def copied[M: nn.Module](module: M, stand_ins: dict[int, Any] | None = None) -> M:
    """A deep copy, also of a module that holds computed tensors, as a pruned one does.

    `stand_ins` replace objects, by their `id`. What cannot be copied, such as a lock, is shared.
    """
    layers = [m for m in module.modules() if not isinstance(m, torch.jit.ScriptModule)]
    values = (value for layer in layers for value in vars(layer).values())
    shared = {id(value): value for value in values if not _can_be_copied(value)}
    with _Detaching(), torch.no_grad():
        return copy.deepcopy(module, shared | (stand_ins or {}))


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
    if output.dim() < 2 and count in (1, output.numel()):  # a squeezed row, or a binary model
        return output.reshape(count, -1)
    if output.dim() != 2 or len(output) != count:
        raise UserError(
            f"The model returns shape {tuple(output.shape)} for {count} inputs; expected "
            f"({count}, classes), or one score for each input."
        )
    return output


def _rows(x: Any) -> int:
    return len(
        next(iter(x.values())) if isinstance(x, dict) else x[0] if isinstance(x, tuple) else x
    )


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
        self.module.float().to(device)
        for weight in self.module.parameters():
            weight.requires_grad_(False)
        if self.saved:  # a user's model may count on its own memory layout
            place(self.module, device)
        self.eval()
        self.device, self.features, self.batch_size = device, features, batch_size
        self.returns_probabilities = False
        self.squeeze = 1  # how many times smaller the chunks of work are, for lack of memory
        layers = dict(self.module.named_modules())
        if features is not None and features not in layers:
            raise unknown("layer", features, layers)

    def scores(self, x: Any) -> Tensor:
        """What the module gives for a tensor, or for a tuple or dict of its arguments."""
        if isinstance(x, dict):
            return _scores(self.module(**x), _rows(x))
        return _scores(self.module(*x) if isinstance(x, tuple) else self.module(x), _rows(x))

    def forward(self, x: Tensor) -> Tensor:
        scores = self.scores(x)
        if scores.shape[1] == 1:
            scores = torch.cat(
                [1 - scores if self.returns_probabilities else 0 * scores, scores], 1
            )
        return scores.clamp(min=1e-37).log() if self.returns_probabilities else scores

    def outputs(self, x: Any, raw: bool = False) -> tuple[Tensor, Tensor]:
        """Logits, or `raw` scores, and features.

        Features are the named layer's output, or else the last linear layer's input.
        """
        if any(isinstance(m, torch.jit.ScriptModule) for m in self.module.modules()):
            raise Missing("a TorchScript module does not show its features")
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
            logits = self.scores(x) if raw else self(x)
        finally:
            for hook in hooks:
                hook.remove()
        if "f" not in seen or len(seen["f"]) != len(logits):
            raise Missing("no layer gives one feature vector per image; name one with `features`")
        f = seen["f"]
        return logits, f.mean((2, 3)) if f.dim() == 4 else f.flatten(1)

    def prepare(self, images: Any) -> Any:
        """The network's input. Only this project's networks know what to do with raw pixels."""
        if isinstance(images, dict):
            return {name: self.prepare(each) for name, each in images.items()}
        if isinstance(images, tuple):
            return tuple(map(self.prepare, images))
        x = torch.as_tensor(images)
        x = (x.float() if x.is_floating_point() else x).to(self.device)
        if not isinstance(self.module, Network):
            return x
        return self.module.normalise(x / 255 if x.dtype == torch.uint8 else x.float())

    def size_for(self, example: Any) -> int:
        """The batch size for inputs like the one row of `example`."""
        if self.batch_size is not None:
            return self.batch_size
        if self.saved and self.saved.network.architecture.name == HEAD:
            return 1024
        pixels = self.prepare(example).numel()
        most = 256 if self.saved and pixels <= 16 * 16 else 64
        return min(most, max(4, 1_200_000 // pixels)) * (1 if self.device.type == "cpu" else 8)

    def within_memory[T](self, work: Callable[[], T]) -> T:
        """`work()`, started again with batches of half the size if the GPU's memory runs out."""

        def halve() -> bool:
            self.squeeze *= 2
            return self.squeeze <= MOST_SQUEEZE

        return within_memory(work, halve, "Free some of it")

    def batches(self, images: Images, shrink: int = 1) -> Iterator[Tensor]:
        """`images` as network inputs, in batches `shrink` times smaller than usual."""
        if not len(images):
            return
        size = max(1, self.size_for(images[:1].read()) // (shrink * self.squeeze))
        for start in range(0, len(images), size):
            yield self.prepare(images[start : start + size].read())
