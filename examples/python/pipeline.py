"""Decodes, preprocesses and classifies frames in three stages, and survives a killed worker.

python pipeline.py [FRAMES]. While it runs, `tensorhop show` lists the backlog of each stage.
"""

import multiprocessing
import sys
import zlib

import numpy as np
from tqdm import tqdm

import tensorhop as hop

HEIGHT, WIDTH, CLASSES = 360, 640, 8


def record(number: int) -> bytes:
    """A compressed frame, in which one of eight stripes is bright."""
    frame = np.zeros((CLASSES, HEIGHT // CLASSES, WIDTH, 3), np.uint8)
    frame[number % CLASSES] = 255
    return zlib.compress(frame.tobytes(), 1)


def decode(packet: bytes) -> np.ndarray:
    return np.frombuffer(zlib.decompress(packet), np.uint8).reshape(HEIGHT, WIDTH, 3)


def preprocess(frame: np.ndarray) -> np.ndarray:
    image = frame[:, ::4].astype(np.float32)
    image /= 255
    return image


def load_model() -> None:
    global weights
    weights = np.eye(CLASSES, dtype=np.float32).repeat(HEIGHT // CLASSES * WIDTH // 4 * 3, 1)


def classify(image: np.ndarray) -> int:
    return int((weights @ image.ravel()).argmax())


weights: np.ndarray

if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 64
    packets = [record(number) for number in range(CLASSES)]
    video = (packets[number % CLASSES] for number in range(count))
    with hop.ProcessPool(1, load_model) as models:
        (victim,) = multiprocessing.active_children()
        with hop.ProcessPool(2) as decoders, hop.ProcessPool(1) as preprocessors:
            frames = decoders.imap(decode, video, retries=1)
            images = preprocessors.imap(preprocess, frames, retries=1)
            labels = models.imap(classify, images, retries=1, window=8)
            right = 0
            for number, label in enumerate(tqdm(labels, total=count, unit="frame")):
                right += label == number % CLASSES
                if number == count // 2:
                    victim.kill()  # Another takes its place, and its frame runs again.
    print(f"{right} of {count} frames were labelled rightly, in order")
