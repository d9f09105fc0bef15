"""A frozen, pretrained image encoder from the Hugging Face hub or from a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from shiftgauge.errors import Missing

HUB_SECONDS = 3
DINOV2_SIZE = 154  # it takes any size, and is twice as fast here as at its usual 224


def _options_to_load(name: str) -> dict[str, Any]:
    """Asks the hub at most once and briefly, since its client retries for a long time offline."""
    import huggingface_hub as hub

    files = ("config.json", "preprocessor_config.json", "model.safetensors")
    if Path(name).is_dir() or all(
        isinstance(hub.try_to_load_from_cache(name, f), str) for f in files
    ):
        return {"local_files_only": True}
    hub.get_hf_file_metadata(hub.hf_hub_url(name, files[0]), timeout=HUB_SECONDS)
    return {}


class Encoder:
    """Raises `Missing` if the encoder cannot be had. No code that comes with it is run."""

    def __init__(self, name: str, device: torch.device) -> None:
        try:
            options: dict[str, Any] = {"trust_remote_code": False, **_options_to_load(name)}
            from transformers import AutoImageProcessor, AutoModel

            self.processor = AutoImageProcessor.from_pretrained(name, **options)
            self.model = AutoModel.from_pretrained(name, **options).float().eval().to(device)
        except Exception as error:  # the hub's client and transformers share no narrower base
            raise Missing(
                f"the encoder {name} could not be loaded ({type(error).__name__})"
            ) from error
        self.device, self.sizing = device, dict[str, Any]()
        if self.model.config.model_type.startswith("dinov2"):
            size = {"height": DINOV2_SIZE, "width": DINOV2_SIZE}
            self.sizing = {"size": size, "do_center_crop": False}
        # Where a CPU has bfloat16 instructions, they are three times as fast.
        self.bfloat16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()

    @torch.no_grad()
    def __call__(self, images: Sequence[Image.Image]) -> np.ndarray:
        """A row of features for each 8-bit RGB image."""
        x = self.processor(images=list(images), return_tensors="pt", **self.sizing)["pixel_values"]
        with torch.autocast("cpu", enabled=self.bfloat16):
            output = self.model(pixel_values=x.to(self.device))
        # A classifier's checkpoint has no weights for a learnt pooler, so that one is not used.
        states = output.last_hidden_state
        features = states.mean((2, 3)) if states.dim() == 4 else states[:, 0]
        return features.float().cpu().numpy()
