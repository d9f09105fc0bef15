"""Hugging Face classifiers and pipelines, with their tokenizer or image processor."""

import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from shiftgauge.api.runners.preprocessing import Picture, Preprocessing
from shiftgauge.errors import UserError
from shiftgauge.models.hub import limit_timeouts

TASKS = ("text-classification", "sentiment-analysis", "image-classification")


def is_model(module: Any) -> bool:
    return "transformers" in sys.modules and any(
        kind.__name__ == "PreTrainedModel" for kind in type(module).__mro__
    )


def is_pipeline(model: Any) -> bool:
    return hasattr(model, "task") and is_model(getattr(model, "model", None))


def from_pipeline(pipeline: Any) -> tuple[nn.Module, Any]:
    """The model and its processor."""
    if pipeline.task not in (*TASKS, ""):
        raise UserError(f"The pipeline's task is {pipeline.task}. Give one of {', '.join(TASKS)}.")
    return pipeline.model, pipeline.image_processor or pipeline.tokenizer


def from_folder(folder: Path) -> nn.Module:
    """What `save_pretrained` wrote. No code in it is run."""
    import transformers

    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        kind = (config.architectures or [""])[0]
        if not kind.endswith(("ForSequenceClassification", "ForImageClassification")):
            raise ValueError(f"it is a {kind or 'model of no stated kind'}, not a classifier")
        model, loaded = getattr(transformers, kind).from_pretrained(
            folder, output_loading_info=True
        )
        if missing := loaded["missing_keys"]:
            raise ValueError(f"it lacks the weights {sorted(missing)[:3]}")
    except Exception as error:  # transformers and safetensors share no narrower base
        raise UserError(f"Cannot load the model in {folder}: {error}") from error
    return model


class HuggingFacePreprocessing(Preprocessing):
    advice = "Give `transform`: the tokenizer or image processor that it was trained with."

    def __init__(self, module: Any, transform: Callable[..., Any] | str | None) -> None:
        super().__init__(module, transform)
        self.config, self.takes_text = module.config, module.main_input_name == "input_ids"
        if self.config.problem_type == "multi_label_classification":
            raise UserError(
                "The model predicts several labels for each row. Give one that predicts one."
            )

    @cached_property
    def transform(self) -> Callable[..., Any]:
        if callable(self.given):
            return self.given
        from transformers import AutoConfig, AutoImageProcessor, AutoTokenizer

        origin, options = self.config.name_or_path, {"trust_remote_code": False}
        loader: Any = AutoTokenizer if self.takes_text else AutoImageProcessor
        limit_timeouts()
        try:
            if not origin:
                raise ValueError("it was not loaded from a folder or the hub")
            self.stored_for = AutoConfig.from_pretrained(origin, **options).num_labels
            processor = loader.from_pretrained(origin, **options)
            # From a folder without tokenizer files, a tokenizer of only special tokens is made.
            if self.takes_text and len(processor) <= len(processor.all_special_tokens):
                raise ValueError(f"{origin} has no tokenizer")
        except (OSError, ValueError) as error:
            raise UserError(
                f"Cannot find the model's preprocessing: {error}\n{self.advice}"
            ) from error
        return processor

    def images(self, pictures: list[Picture]) -> Any:
        processor: Any = self.transform
        if not hasattr(processor, "model_input_names"):  # a plain function of one image
            return super().images(pictures)
        images = [self.in_eight_bits(each) for each in pictures]
        return processor(images=images, return_tensors="np")["pixel_values"]

    def texts(self, texts: list[str]) -> Any:
        if not self.takes_text:
            raise UserError("The model takes images, but got strings. Give files as pathlib.Path.")
        tokenizer: Any = self.transform
        if not hasattr(tokenizer, "pad_token"):
            return self.numbers(tokenizer(texts))
        if tokenizer.pad_token is None or self.config.pad_token_id is None:
            raise UserError("Set the tokenizer's pad_token and the model's config.pad_token_id.")
        longest = min(
            tokenizer.model_max_length, getattr(self.config, "max_position_embeddings", 10**6)
        )
        return self.numbers(
            tokenizer(texts, padding=True, truncation=True, max_length=longest, return_tensors="np")
        )

    def numbers(self, x: Any) -> Any:
        x = super().numbers(x)
        if not self.takes_text:
            return x
        if isinstance(x, tuple):
            x = dict(zip(("input_ids", "attention_mask", "token_type_ids"), x, strict=False))
        x = x if isinstance(x, dict) else {"input_ids": x}
        if "input_ids" in x and "attention_mask" not in x and self.config.pad_token_id is not None:
            x["attention_mask"] = (x["input_ids"] != self.config.pad_token_id).astype(np.int64)
        return x
