"""serving.py CONTENDER MODEL: starts serving_CONTENDER.py, and measures it under load.

Each line of input is the seconds of a round, or 0 to end. The answer is the time for each request,
the 99th percentile of a request's latency, and the server's CPU time for each request.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import serving_job as job
from processes import cpu_time, family_of
from serving_load import Question, connect, load, post

CLIENTS = 32


def plain_question(image: bytes, answer: int) -> Question:
    return Question(post("/predict", image), lambda body: int(body) == answer)


def protocol_question(image: bytes, answer: int) -> Question:
    """In the Open Inference Protocol, with the image as a binary tensor."""
    tensor: dict[str, object] = {"name": "image", "datatype": "FP32", "shape": job.SHAPE}
    tensor["parameters"] = {"binary_data_size": len(image)}
    head = json.dumps({"inputs": [tensor], "parameters": {"timeout": job.TIMEOUT * 10**6}}).encode()
    size = f"Inference-Header-Content-Length: {len(head)}\r\n"
    return Question(
        post("/v2/models/predict/infer", head + image, size),
        lambda body: json.loads(body)["outputs"][0]["data"] == [answer],
    )


# How each contender is asked about an image.
CONTENDERS: dict[str, Callable[[bytes, int], Question]] = {
    "tensorhop": plain_question,
    "gateway": protocol_question,
    "litserve": plain_question,
    "mosec": plain_question,
}


def make_questions(contender: str, model: str) -> list[Question]:
    """About pictures of random tiles. Their answers differ, so a mix-up of requests shows."""
    random, images = np.random.default_rng(0), []
    for side in 1, 2, 4, 8, 16, 28, 56, 112:
        tiles = random.standard_normal((224 // side, 224 // side, 3), np.float32)
        images.append(tiles.repeat(side, 0).repeat(side, 1).tobytes())
    by_answer = dict(zip(job.load_model(model)(images), images, strict=True))
    if len(by_answer) < 3:
        sys.exit(f"serving.py: the model's only answers are {list(by_answer)}")
    return [CONTENDERS[contender](image, answer) for answer, image in by_answer.items()]


def signal_all(family: list[int], number: int) -> None:
    for pid in family:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


@contextlib.contextmanager
def serving(contender: str, model: str) -> Iterator[tuple[int, int]]:
    """Gives the server's pid and port, once it listens."""
    with socket.create_server((job.HOST, 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, str(Path(__file__).with_name(f"serving_{contender}.py")), model]
    server = subprocess.Popen([*command, str(port)], stdin=subprocess.DEVNULL, stdout=sys.stderr)
    try:
        while server.poll() is None:
            with contextlib.suppress(ConnectionRefusedError), connect(port):
                break
            time.sleep(0.1)
        yield server.pid, port
    finally:
        if server.poll() is None:
            family = family_of(server.pid)
            signal_all(family, signal.SIGCONT)
            server.send_signal(signal.SIGINT)
            try:
                server.wait(20)
            except subprocess.TimeoutExpired:
                signal_all(family_of(server.pid), signal.SIGKILL)
            for pid in family:  # OpenMP leaves this file when a signal ends its process.
                Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}").unlink(missing_ok=True)


def main(contender: str, model: str) -> None:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    questions = make_questions(contender, model)
    with serving(contender, model) as (pid, port):
        while seconds := float(sys.stdin.readline() or 0):
            family = family_of(pid)
            signal_all(family, signal.SIGCONT)
            started, cpu = time.perf_counter(), sum(map(cpu_time, family))
            times = load(port, questions, CLIENTS, seconds)
            wall, cpu = time.perf_counter() - started, sum(map(cpu_time, family)) - cpu
            # A server that polls while it is idle would slow the other contenders' rounds.
            signal_all(family, signal.SIGSTOP)
            p99 = np.quantile(times, 0.99, method="inverted_cdf")
            print(wall / len(times), p99, cpu / len(times), flush=True)
    print(flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
