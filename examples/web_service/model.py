"""ResNet-18 with timm's weights, which tells the 1,000 classes of ImageNet apart."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch.nn import functional

from tensorhop import InvalidArgumentError

WEIGHTS = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
# timm's repository does not name the classes. Another model of the same classes does.
OTHER = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())
LABELS = {int(index): label for index, label in OTHER["id2label"].items()}
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)


def convolve(x: torch.Tensor, convolution: str, norm: str, stride: int = 1) -> torch.Tensor:
    kernel = WEIGHTS[f"{convolution}.weight"]
    x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
    parts = ("running_mean", "running_var", "weight", "bias")
    return functional.batch_norm(x, *(WEIGHTS[f"{norm}.{part}"] for part in parts))


def score(images: Sequence[np.ndarray]) -> torch.Tensor:
    """The probability of each class, for normalised images of 224 x 224 x 3."""
    x = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)
    x = functional.max_pool2d(convolve(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
    for block in (f"layer{layer}.{index}" for layer in (1, 2, 3, 4) for index in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in WEIGHTS
        y = convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1).relu_()
        if shrinks:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = convolve(y, f"{block}.conv2", f"{block}.bn2").add_(x).relu_()
    return functional.linear(x.mean((2, 3)), WEIGHTS["fc.weight"], WEIGHTS["fc.bias"]).softmax(1)


def decode(file: Any) -> np.ndarray:
    try:
        image = Image.open(io.BytesIO(file), formats=("JPEG", "PNG", "WEBP")).convert("RGB")
    except Exception as error:  # Pillow has many kinds for a damaged file.
        raise InvalidArgumentError("the body is not a whole JPEG, PNG or WebP image.") from error
    pixels = np.asarray(ImageOps.fit(image, (224, 224), bleed=0.025), np.float32)
    return np.asarray((pixels / 255 - MEAN) / DEVIATION)


def classify(files: Sequence[Any], top_k: int) -> list[list[tuple[str, float]]]:
    """For the bytes of each image file, its likeliest labels with their probabilities."""
    if not 1 <= top_k <= len(LABELS):
        raise InvalidArgumentError(f"top_k is {top_k}. Give 1 to {len(LABELS)}.")
    best = score([decode(file) for file in files]).topk(top_k)
    return [
        [(LABELS[index], value) for index, value in zip(*row, strict=True)]
        for row in zip(best.indices.tolist(), best.values.tolist(), strict=True)
    ]
