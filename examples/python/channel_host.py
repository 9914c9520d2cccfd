"""Sends an image to a worker and gets it back, with no copy.

The worker is channel_worker.py, or the command given: the C++ one of examples/quickstart fits.
"""

import sys
from pathlib import Path

import tensorhop as hop

command = sys.argv[1:] or [sys.executable, str(Path(__file__).with_name("channel_worker.py"))]

pool = hop.Pool.create()
results = hop.Consumer(pool, "results")
with hop.Workers(pool, command) as workers:
    with hop.Producer(pool, "images") as images:
        image = pool.empty((3, 224, 224), "float32")
        image[:] = 51
        images.send(hop.move(image))
    for result in results:
        print(result, "starts with", result.numpy()[0, 0, 0])
    workers.wait()
