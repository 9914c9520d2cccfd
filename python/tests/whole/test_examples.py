import sys

import pytest
from support import ROOT, run

EXAMPLES = ROOT / "examples/python"
OUTPUTS = {
    "quickstart.py": (ROOT / "python/tests/quickstart.txt").read_text(),
    "broadcast.py": "[0, 1, 2] [0, 1, 2]\n",
    "install.py": "tensorhop.multiprocessing.pool 8294400\n",
    "process_pool.py": "[0, 1, 2]\n",
    "channel_host.py": "<tensorhop.Tensor float32[3, 224, 224]> starts with 0.2\n",
    "service_host.py": "[0.0, 4.0, 8.0, 12.0]\n",
    "frames.py": "0.0\n1.0\n2.0\n3.0\n",
    "services.py": "hello cat\nhello dog\n0\n1\n2\nhello!\nx\n",
    "tour.py": "grid (6, 2) 11.0\na dog\n42 (384,)\nFalse\nnothing yet\ngot 7\n"
    "the producer left without closing\nthe stream has ended\n[0, 1]\n0.5\ncached 0.25\n"
    "1 at the path\n",
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_the_example_runs(name: str) -> None:
    assert run([sys.executable, str(EXAMPLES / name)]) == OUTPUTS[name]


def test_the_model_server_answers_and_counts_every_request() -> None:
    total, *metrics = run([sys.executable, str(EXAMPLES / "model_server.py")]).splitlines()
    assert total == "19800.0"
    assert any(line.endswith('service="score",outcome="completed"} 100') for line in metrics)
