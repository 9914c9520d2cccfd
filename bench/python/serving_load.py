"""HTTP clients that cost little: each sends prepared bytes, and checks the answer that it gets."""

import itertools
import re
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import serving_job as job


class Question(NamedTuple):
    request: bytes
    is_right: Callable[[bytes], bool]


def post(path: str, body: bytes, headers: str = "") -> bytes:
    """Each of the further `headers` ends with its line break."""
    head = f"POST {path} HTTP/1.1\r\nHost: {job.HOST}\r\nContent-Length: {len(body)}\r\n"
    return f"{head}Content-Type: application/octet-stream\r\n{headers}\r\n".encode() + body


def connect(port: int) -> socket.socket:
    connection = socket.create_connection((job.HOST, port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def ask(connection: socket.socket, question: Question) -> None:
    connection.sendall(question.request)
    response = b""
    while piece := connection.recv(4096):
        response += piece
        head, ended, body = response.partition(b"\r\n\r\n")
        if not ended:
            continue
        length = re.search(rb"(?i)content-length: *(\d+)", head)
        if length and len(body) < int(length[1]):
            continue
        if head.startswith(b"HTTP/1.1 200") and question.is_right(body):
            return
        break
    raise RuntimeError(f"the answer is wrong: {response!r}")


def load(port: int, questions: Sequence[Question], clients: int, seconds: float) -> list[float]:
    """Gives each request's time. A client asks again as soon as it has its answer."""
    end = time.perf_counter() + seconds

    def keep_asking(first: int) -> list[float]:
        times = []
        with connect(port) as connection:
            for turn in itertools.count(first):
                started = time.perf_counter()
                ask(connection, questions[turn % len(questions)])
                times.append(time.perf_counter() - started)
                if started + times[-1] >= end:
                    break
        return times

    with ThreadPoolExecutor(clients) as threads:
        return [each for times in threads.map(keep_asking, range(clients)) for each in times]
