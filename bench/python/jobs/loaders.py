"""An epoch of a data loader with two workers, which last from one epoch to the next."""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from . import WORKERS, Pass, check


class Ready:
    """Tensors that are ready, so that the loader is all that is measured."""

    def __init__(self, shape: tuple[int, ...], dtype: str, count: int) -> None:
        import torch

        # With a prime number of them, no two batches in flight are equal.
        self.tensors = [torch.full(shape, n, dtype=getattr(torch, dtype)) for n in range(61)]
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.tensors[index % 61], index


class Photos:
    """JPEG files in memory. A sample is one of them decoded, cropped and scaled to floats."""

    def __init__(self, count: int) -> None:
        self.files = [self.encode(np.random.default_rng(seed)) for seed in range(17)]
        self.count = count

    def encode(self, random: np.random.Generator) -> bytes:
        """Smooth shapes under fine grain, so that it compresses about as a photograph does."""
        images = importlib.import_module("PIL.Image")
        shapes = images.fromarray(random.integers(32, 224, (24, 32, 3), np.uint8))
        pixels = np.asarray(shapes.resize((500, 375))) + random.normal(0, 8, (375, 500, 1))
        file = io.BytesIO()
        images.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=90)
        return file.getvalue()

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        import torch

        file = io.BytesIO(self.files[index % len(self.files)])
        image = importlib.import_module("PIL.Image").open(file).crop((138, 75, 362, 299))
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
        return pixels.float().div_(255), index


def load_batch(samples: Ready | Photos, indices: range) -> Any:
    import torch

    return torch.utils.data.default_collate([samples[index] for index in indices])


@contextlib.contextmanager
def spdl_loader(samples: Ready | Photos, batch: int, processes: bool) -> Iterator[Iterable[Any]]:
    """The pipelines that SPDL's guide calls MT and MP. A task is a whole batch, which costs it less
    than one for each sample, and batches may come in any order."""
    pipelines, defs = map(importlib.import_module, ("spdl.pipeline", "spdl.pipeline.defs"))
    batches = [range(first, first + batch) for first in range(0, len(samples), batch)]
    load = functools.partial(load_batch, samples)
    builder = pipelines.PipelineBuilder().add_source(batches, continuous=True)
    if processes:
        builder.to(defs.ProcessPoolExecutorConfig(max_workers=WORKERS))
        builder.pipe(load).to(defs.MAIN_PROCESS)
    else:
        builder.pipe(load, concurrency=WORKERS)
    pipeline = builder.add_sink(3).build(num_threads=WORKERS, use_thread_output_queue=True)
    with pipeline.auto_stop():
        yield pipeline


@contextlib.contextmanager
def epochs(
    entry: str, samples: Ready | Photos, batch: int, step: Callable[[Any, Any], object]
) -> Iterator[Pass]:
    """`step` reads the whole batch once, as a copy to a GPU does, and says whether it is right."""

    def run() -> int:
        firsts = []
        for inputs, indices in batches:
            check(step(inputs, indices))
            firsts.append(int(indices[0]))
        check(sorted(firsts) == list(range(0, len(samples), batch)))
        return len(firsts)

    if entry.startswith("spdl"):
        loader = spdl_loader(samples, batch, processes=entry == "spdl_mp")
    else:
        module = "tensorhop.torch" if entry == "tensorhop" else "torch.utils.data"
        loader = importlib.import_module(module).DataLoader(
            samples, batch_size=batch, num_workers=WORKERS, persistent_workers=True
        )
        loader = contextlib.nullcontext(loader)  # type: ignore[assignment]
    with loader as batches:
        yield run


def ready(
    entry: str, shape: tuple[int, ...], dtype: str, batch: int, batches: int
) -> contextlib.AbstractContextManager[Pass]:
    def step(inputs: Any, indices: Any) -> object:
        return (inputs.numpy().reshape(batch, -1).min(1) == indices.numpy() % 61).all()

    return epochs(entry, Ready(shape, dtype, batch * batches), batch, step)


def jpegs(entry: str) -> contextlib.AbstractContextManager[Pass]:
    import torch

    photos = Photos(32 * 8)
    means = torch.stack([photos[index][0].mean() for index in range(len(photos.files))])

    def step(inputs: Any, indices: Any) -> object:
        return torch.allclose(inputs.mean((1, 2, 3)), means[indices % len(means)], rtol=1e-4)

    return epochs(entry, photos, 32, step)
