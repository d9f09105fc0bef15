"""A frozen, pretrained encoder of images or texts, from the Hugging Face hub or from a folder."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from shiftgauge.errors import Missing, UserError
from shiftgauge.models.hub import limit_timeouts

HUB_SECONDS = 3
MOST_TOKENS = 256
DINOV2_SIZE = 154  # it takes any size, and is twice as fast here as at its usual 224


def _options_to_load(name: str) -> dict[str, Any]:
    """Asks the hub at most once and briefly, since its client retries for a long time offline."""
    import huggingface_hub as hub

    files = ("config.json", "preprocessor_config.json", "model.safetensors")
    if Path(name).is_dir() or all(
        isinstance(hub.try_to_load_from_cache(name, f), str) for f in files
    ):
        return {"local_files_only": True}
    limit_timeouts()
    hub.get_hf_file_metadata(hub.hf_hub_url(name, files[0]), timeout=HUB_SECONDS)
    return {}


class Encoder:
    """Raises `Missing` if the encoder cannot be had. No code that comes with it is run."""

    def __init__(self, name: str, device: torch.device, bfloat16: bool | None = None) -> None:
        try:
            options: dict[str, Any] = {"trust_remote_code": False, **_options_to_load(name)}
            from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

            self.model = AutoModel.from_pretrained(name, **options).float().eval().to(device)
            self.takes_text = self.model.main_input_name == "input_ids"
            loader: Any = AutoTokenizer if self.takes_text else AutoImageProcessor
            self.processor = loader.from_pretrained(name, **options)
        except Exception as error:  # the hub's client and transformers share no narrower base
            raise Missing(
                f"the encoder {name} could not be loaded ({type(error).__name__})"
            ) from error
        if bfloat16 is None:  # where a CPU has the instructions, they are three times as fast
            bfloat16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        self.device, self.bfloat16 = device, bfloat16

    @torch.no_grad()
    def _states(self, **inputs: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, self.bfloat16):
            output = self.model(**{name: x.to(self.device) for name, x in inputs.items()})
        # A classifier's checkpoint has no weights for a learnt pooler, so that one is not used.
        return output.last_hidden_state.float().cpu()

    def _of_pixels(self, x: Tensor) -> np.ndarray:
        states = self._states(pixel_values=x)
        pooled = states.mean((2, 3)) if states.dim() == 4 else states[:, 0]
        return pooled.numpy().copy()  # a view would keep every token's state in memory

    def __call__(self, images: Sequence[Image.Image]) -> np.ndarray:
        """A row of features for each 8-bit RGB image, at the size that the encoder suits."""
        sizing: dict[str, Any] = {}
        if self.model.config.model_type.startswith("dinov2"):
            sizing = {
                "size": dict.fromkeys(("height", "width"), DINOV2_SIZE),
                "do_center_crop": False,
            }
        x = self.processor(images=list(images), return_tensors="pt", **sizing)["pixel_values"]
        return self._of_pixels(x)

    def pixels(self, x: Tensor) -> np.ndarray:
        """The same for pixels from 0 to 1, at their own size."""
        mean, std = (
            torch.tensor(v).view(-1, 1, 1)
            for v in (self.processor.image_mean, self.processor.image_std)
        )
        return self._of_pixels(((x - mean) / std).expand(-1, 3, -1, -1))

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """The mean over each text's first tokens."""
        longest = min(self.processor.model_max_length, MOST_TOKENS)
        x = self.processor(
            list(texts), padding=True, truncation=True, max_length=longest, return_tensors="pt"
        )
        mask = x["attention_mask"][..., None]
        return ((self._states(**x) * mask).sum(1) / mask.sum(1).clamp(min=1)).numpy()


def save_copy(name: str, folder: Path) -> None:
    """Keep an encoder where jobs without a network can read it."""
    try:
        encoder = Encoder(name, torch.device("cpu"))
    except Missing as missing:
        raise UserError(
            f"Could not load the encoder {name}: {missing.__cause__}\n"
            "Check its name, or download it some other way and give its folder as network.name."
        ) from missing
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        for part in (encoder.model, encoder.processor):
            part.save_pretrained(Path(scratch, "whole"))
        shutil.rmtree(folder, ignore_errors=True)
        Path(scratch, "whole").rename(folder)
