"""Hands an array to a C++ extension, which sends it on without a copy. ./build makes that."""

import extension
import numpy as np

import tensorhop as hop

pool = hop.Pool.create()
frames = hop.Consumer(pool, "frames", hop.Tensor)

pixels = pool.zeros((1080, 1920), np.uint8)
pixels.flags.writeable = False  # The receiver will read these very bytes.
extension.send(pool.address, pixels)

for frame in frames:
    print(frame, "in place" if np.shares_memory(frame.numpy(), pixels) else "copied")
