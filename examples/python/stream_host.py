"""Reads a streamed reply, with a priority and an affinity key, and then the service's figures."""

import sys
from pathlib import Path

import numpy as np

import tensorhop as hop

command = [sys.executable, str(Path(__file__).with_name("stream_worker.py"))]

pool = hop.Pool.create()
with hop.Workers(pool, command, count=2):
    client = hop.Client(pool, "sums")
    request = {"x": np.arange(1, 4, dtype=np.float32)}
    for item in client.stream(request, priority="high", affinity="user 17"):
        print(item["sum"].numpy())
    stats = client.stats()
    print(stats.completed, "completed on", stats.servers, "servers")
