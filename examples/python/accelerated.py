"""A training loop under Accelerate, whose batches come through a pool."""

import torch
from accelerate import Accelerator

from tensorhop.torch import DataLoader

if __name__ == "__main__":
    samples = [(torch.full((3, 224, 224), n / 64), n) for n in range(64)]
    accelerator = Accelerator()
    loader = accelerator.prepare(DataLoader(samples, batch_size=32, num_workers=2))
    for images, labels in loader:
        print(tuple(images.shape), int(labels[0]), images.is_shared())
