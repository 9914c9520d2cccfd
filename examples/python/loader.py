import torch

from tensorhop.torch import DataLoader  # was: from torch.utils.data import DataLoader

if __name__ == "__main__":
    samples = [(torch.full((3, 224, 224), n / 64), n) for n in range(64)]
    for images, labels in DataLoader(samples, batch_size=32, num_workers=2):
        print(tuple(images.shape), int(labels[0]))
