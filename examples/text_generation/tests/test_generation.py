"""The example as its users run it, with the real model, beside that model in one process."""

import http.client
import json
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The quick brown fox", "Shared memory is", "日本語のテキスト", "1, 2, 3,"]

pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def expected():
    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    network = AutoModelForCausalLM.from_pretrained(MODEL)

    def generate(prompt, count):
        inputs = tokenizer(prompt, return_tensors="pt")
        tokens = network.generate(
            **inputs, max_new_tokens=count, do_sample=False, pad_token_id=tokenizer.eos_token_id
        )[0, inputs.input_ids.shape[1] :]
        return tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    return generate


class Service:
    def __init__(self, process):
        self.process = process
        self.address = urlsplit(process.stdout.readline().split()[-1]).netloc

    def send(self, method, path, body=None):
        connection = http.client.HTTPConnection(self.address, timeout=200)
        connection.request(method, path, body, {"Connection": "close"})
        return connection.getresponse()

    def start(self, prompt, count, **more):
        return self.send(
            "POST", "/generate", json.dumps({"prompt": prompt, "max_tokens": count, **more})
        )

    def generate(self, prompt, count, **more):
        with self.start(prompt, count, **more) as response:
            text = response.read().decode()
            assert response.status == 200, text
            return text, response.headers

    def stats(self):
        with self.send("GET", "/stats") as response:
            return json.load(response)


@pytest.fixture(scope="module")
def service(expected):  # which has fetched the model
    command = [sys.executable, Path(__file__).parent.parent / "front_end.py", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Service(process)
        finally:
            process.terminate()
    assert process.returncode == 0


def test_streams_that_run_together_give_the_text_of_one_process(service, expected):
    with ThreadPoolExecutor(len(PROMPTS)) as clients:
        texts = list(clients.map(lambda prompt: service.generate(prompt, 13)[0], PROMPTS))
    assert texts == [expected(prompt, 13) for prompt in PROMPTS]


def test_a_worker_interleaves_its_streams_and_stops_one_whose_client_hangs_up(service):
    before = service.stats()
    with service.start("1, 2, 3,", 1000, conversation="busy") as long:
        assert long.read(1)
        _, headers = service.generate("Hello", 2, conversation="busy")
        assert headers["X-Worker"] == long.headers["X-Worker"]
    while (after := service.stats())["running"]:
        pass
    assert after["completed"] == before["completed"] + 1
    assert after["cancelled"] == before["cancelled"] + 1


def test_a_conversation_stays_with_the_worker_that_remembers_it(service, expected):
    histories = {"anna": "The sea is", "ben": "My favourite food is"}
    workers = {}
    for turn in range(3):
        for name, history in histories.items():
            text, headers = service.generate(history, 4, conversation=name)
            assert text == expected(history, 4)
            assert workers.setdefault(name, headers["X-Worker"]) == headers["X-Worker"]
            assert (int(headers["X-Reused-Tokens"]) > 0) == (turn > 0)
            histories[name] = history + text + " And"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not JSON"),
        ('{"prompt": ""}', "not empty"),
        ('{"prompt": "a", "max_token": 3}', "max_tokens"),
        ('{"prompt": "a", "max_tokens": 5000}', "holds 1024"),
    ],
)
def test_a_bad_request_is_told_its_cause(service, body, cause):
    with service.send("POST", "/generate", body) as response:
        assert response.status == 400
        assert cause in response.read().decode()


def test_a_new_version_rolls_out_under_load_and_fails_no_request(service, expected):
    rolled_out = threading.Event()
    failed = service.stats()["failed"]

    def keep_asking(prompt):
        texts = set()
        while not rolled_out.is_set():
            texts.add(service.generate(prompt, 5, conversation=prompt)[0])
        return texts

    with ThreadPoolExecutor(2) as clients:
        results = clients.map(keep_asking, PROMPTS[:2])
        try:
            service.process.send_signal(signal.SIGHUP)
            assert service.process.stdout.readline() == "version 2 is serving\n"
        finally:
            rolled_out.set()
        assert list(results) == [{expected(prompt, 5)} for prompt in PROMPTS[:2]]
    assert service.generate("Hello", 1)[1]["X-Version"] == "2"
    assert service.stats()["failed"] == failed
