"""What the servers of serving.py have in common. Each is a program `serving_NAME.py MODEL PORT`."""

import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

HOST = "127.0.0.1"
HTTP_WORKERS = MODEL_WORKERS = 2
MAX_BATCH, MAX_DELAY, TIMEOUT = 8, 0.005, 30
SHAPE = (224, 224, 3)

Model = Callable[[Sequence[Any]], list[int]]
"""It takes the bytes of some float32 images, and gives a number for each."""


def image_of(data: Any) -> np.ndarray:
    return np.frombuffer(data, np.float32).reshape(SHAPE)


def read_ends(batch: Sequence[Any]) -> list[int]:
    return [int(1000 * (image[0, 0, 0] + image[-1, -1, -1])) for image in map(image_of, batch)]


def load_model(name: str) -> Model:
    if name == "nothing":
        return read_ends
    sys.path.append(str(Path(__file__).resolve().parents[2] / "examples/web_service"))
    score = importlib.import_module("model").score
    return lambda batch: score([image_of(data) for data in batch]).argmax(1).tolist()
