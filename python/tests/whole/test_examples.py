import re
import sys
import textwrap

import pytest
from support import ROOT, run

EXAMPLES = ROOT / "examples/python"
PAGES = ["python", "multiprocessing", "data-loader", "broadcast", "streams", "services"]
OUTPUTS = {
    "quickstart.py": (ROOT / "python/tests/quickstart.txt").read_text(),
    "batches.py": "HELLO!!!\nA! B! C!\n",
    "broadcast.py": "[0, 1, 2] [0, 1, 2]\n",
    "install.py": "tensorhop.multiprocessing.pool 8294400\n",
    "process_pool.py": "[0, 1, 2]\n",
    "channel_host.py": "<tensorhop.Tensor float32[3, 224, 224]> starts with 0.2\n",
    "service_host.py": "[0.0, 4.0, 8.0, 12.0]\n",
    "stream_host.py": "1.0\n3.0\n6.0\n1 completed on 2 servers\n",
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_the_example_runs(name: str) -> None:
    assert run([sys.executable, str(EXAMPLES / name)]) == OUTPUTS[name]


def test_the_docs_quote_examples() -> None:
    sources = [path.read_text() for path in EXAMPLES.glob("*.py")]
    pages = (ROOT / "README.md").read_text()
    pages += "".join((ROOT / f"docs/{name}.md").read_text() for name in PAGES)
    blocks = re.findall(r"^```python\n(.*?)^```", pages, re.DOTALL | re.MULTILINE)
    assert blocks
    for block in blocks:
        quotes = [textwrap.indent(block, " " * depth) for depth in (0, 4, 8)]
        assert any(quote in source for quote in quotes for source in sources), block
