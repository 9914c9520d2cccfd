"""The example as its users run it, with the real model, beside that model in one process."""

import collections
import contextlib
import http.client
import importlib.metadata
import io
import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

EXAMPLE = Path(__file__).parent.parent
PORTRAIT = "matplotlib/mpl-data/sample_data/grace_hopper.jpg"
# The tests serve a copy of the example. With this ending, a worker dies in the middle of a batch
# when it finds a file named "die".
MORTAL = """
import contextlib, os, signal
def score(images, score=score):
    with contextlib.suppress(FileNotFoundError):
        Path(__file__).with_name("die").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return score(images)
"""

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def files():
    """A photograph, and its quarters in each format."""
    path = importlib.metadata.distribution("matplotlib").locate_file(PORTRAIT)
    files = [path.read_bytes()]
    with Image.open(path) as photograph:
        for x, y, kind in (0, 0, "PNG"), (256, 0, "WEBP"), (0, 300, "JPEG"), (256, 300, "PNG"):
            photograph.crop((x, y, x + 256, y + 300)).save(file := io.BytesIO(), kind)
            files.append(file.getvalue())
    return files


@pytest.fixture(scope="module")
def expected(files):
    classify = runpy.run_path(str(EXAMPLE / "model.py"))["classify"]
    best = {file: classify([file], 5)[0] for file in files}
    return lambda file, top_k=5, spell=str: [
        [spell(label), pytest.approx(probability, rel=1e-3)]
        for label, probability in best[file][:top_k]
    ]


class Service:
    def __init__(self, process, folder):
        self.process, self.folder = process, folder
        self.address = self.read_until(r"running on http://(\S+)")[1]
        self.read_until("startup complete")
        while True:  # uvicorn listens just after it has said so.
            with contextlib.suppress(ConnectionRefusedError):
                self.metrics()
                break

    def read_until(self, pattern):
        for line in self.process.stdout:
            print(line, end="")
            if found := re.search(pattern, line):
                return found
        raise AssertionError(f"the service has ended without saying {pattern!r}")

    def send(self, method, path, body=None, **headers):
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=200)) as server:
            server.request(method, path, body, headers)
            response = server.getresponse()
            return response.status, response.read().decode()

    def classify(self, file, top_k=5, id="anonymous"):
        status, text = self.send("POST", f"/classify?top_k={top_k}", file, **{"X-Request-ID": id})
        return status, json.loads(text)

    def classify_together(self, requests):
        with ThreadPoolExecutor(len(requests)) as clients:
            return list(clients.map(lambda request: self.classify(*request), requests))

    def metrics(self):
        status, text = self.send("GET", "/metrics")
        assert status == 200
        return text

    def counts(self):
        """The samples by short names, such as "calls_total failed"."""
        samples = re.findall(r"(?m)^tensorhop_(?:service_)?(\w+){(.*)} (\S+)$", self.metrics())
        counts = collections.Counter()
        for name, labels, value in samples:
            kinds = re.findall(r'(?:outcome|reason|state)="(\w+)"', labels)
            counts[" ".join([name, *kinds])] += float(value)
        return counts

    def roll_out(self, model, last_line, files):
        """Gives each file with its answer, for the requests that were made meanwhile."""
        over = threading.Event()

        def keep_asking(file):
            answers = [self.classify(file)]
            while not over.is_set():
                answers.append(self.classify(file))
            return [(file, answer) for answer in answers]

        (self.folder / "model.py").write_text(model)
        with ThreadPoolExecutor(len(files)) as clients:
            results = clients.map(keep_asking, files)
            try:
                self.process.send_signal(signal.SIGRTMIN)
                self.read_until(last_line)
            finally:
                over.set()
            return [each for result in results for each in result]


@pytest.fixture(scope="module")
def service(expected, tmp_path_factory):  # `expected` has fetched the model.
    folder = tmp_path_factory.mktemp("web_service")
    shutil.copy(EXAMPLE / "service.py", folder)
    (folder / "model.py").write_text((EXAMPLE / "model.py").read_text() + MORTAL)
    command = [sys.executable, "service.py", "--port=0", "--no-access-log"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=folder, **output) as process:
        try:
            yield Service(process, folder)
        finally:
            process.terminate()
            print(process.communicate(timeout=60)[0])
    assert process.returncode == 0


def test_the_page_shows_the_whole_service():
    page = (EXAMPLE / "README.md").read_text()
    (block,) = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert block == (EXAMPLE / "service.py").read_text().partition("as hop\n\n\n")[2]


def test_it_listens_on_loopback_and_knows_what_a_photograph_shows(service, files):
    assert service.address.startswith("127.0.0.1:")
    status, answer = service.classify(files[0])
    assert status == 200
    assert "military uniform" in dict(answer)


def test_a_batch_gives_each_caller_its_own_answer_and_the_metrics_agree(service, files, expected):
    good = [(file, top_k) for top_k in (1, 5) for file in files]
    bad = [(b"no image", 5, "text"), (files[0][:5000], 5, "cut"), (b"", 1, "empty")]
    before, rounds = service.counts(), 0
    counts = collections.Counter()
    while counts["batch_size_sum"] <= counts["batch_size_count"]:  # until some have run together
        answers = service.classify_together(bad + good)
        assert answers[len(bad) :] == [(200, expected(*request)) for request in good]
        for (status, answer), (*_, id) in zip(answers, bad, strict=False):
            assert status == 400
            assert "not a whole JPEG" in answer["detail"] and f'trace "{id}"' in answer["detail"]
        counts, rounds = service.counts() - before, rounds + 1
    assert {name: count for name, count in counts.items() if name.startswith("calls_total")} == {
        "calls_total completed": rounds * len(good),
        "calls_total failed": rounds * len(bad),
    }
    subprocess.run(["promtool", "check", "metrics"], input=service.metrics(), text=True, check=True)


@pytest.mark.parametrize(
    ("top_k", "id", "cause"),
    [(0, "a", "Give 1 to 1000"), (2**70, "a", "top_k"), (5, "a" * 5000, "trace")],
    ids=["top_k of 0", "huge top_k", "long id"],
)
def test_a_bad_option_is_told_its_cause(service, files, top_k, id, cause):
    status, answer = service.classify(files[0], top_k, id)
    assert status == 400
    assert cause in answer["detail"]


def test_a_worker_that_is_killed_in_a_batch_loses_no_request(service, files, expected):
    (service.folder / "die").touch()
    answers = service.classify_together([(file,) for file in files])
    assert answers == [(200, expected(file)) for file in files]
    pid = service.read_until(r"pid (\d+)\) was killed by signal 9")[1]
    Path(f"/dev/shm/__KMP_REGISTERED_LIB_{pid}_{os.getuid()}").unlink(missing_ok=True)  # OpenMP's
    while (counts := service.counts())["servers open"] < 2:
        assert service.classify(files[0]) == (200, expected(files[0]))
    assert counts["worker_exits_total signal"] == 1


def test_a_version_that_does_not_start_leaves_the_old_one_serving(service, files, expected):
    answers = service.roll_out("raise RuntimeError('broken')", r"^tensorhop\.\w+Error", files[:2])
    answers.append((files[2], service.classify(files[2])))
    assert all(answer == (200, expected(file)) for file, answer in answers)
    assert service.counts()["servers open"] == 2


def test_a_new_version_rolls_out_under_load_and_fails_no_request(service, files, expected):
    model = (EXAMPLE / "model.py").read_text()
    model += "LABELS = {index: label.upper() for index, label in LABELS.items()}\n"
    for file, answer in service.roll_out(model, "The new version is serving", files[:2]):
        assert answer in [(200, expected(file, spell=spell)) for spell in (str, str.upper)]
    answers = service.classify_together([(file,) for file in files])
    assert answers == [(200, expected(file, spell=str.upper)) for file in files]
