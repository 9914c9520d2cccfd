"""Plants faults in a copy of the repository, and expects the manual's checks to name each."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from hooks import ROOT, repository

# A file, what is added to it, and the name that then lacks a comment.
UNCOMMENTED = [
    ("include/tensorhop/pool.hpp", "namespace tensorhop {\nvoid stray();\n}", "stray"),
    ("include/tensorhop/pool.hpp", "/// A.\nstruct A {\n  /// B.\n  int b;\n  int c;\n};", "A::c"),
    ("include/tensorhop/pool.hpp", "/// D.\nclass D {\n public:\n  void e() {}\n};", "D::e"),
    ("include/tensorhop/pool.hpp", "/// It is `g`.\nenum class F { g, h };", "F::h"),
    ("c/include/tensorhop/tensorhop.h", "/// I.\nint i(void);\nint j(void);", "j"),
    ("python/tensorhop/_api/cache.py", "    def stray(self) -> None: ...", "Cache.stray"),
    ("python/tensorhop/this_worker.py", '__all__ += ["k"]\ndef k() -> None: ...', "this_worker.k"),
]

# A page, and the target of a link that is added to it.
BROKEN = [
    ("README.md", "examples/absent.cpp"),
    ("CHANGELOG.md", "README.md#absent"),
    ("docs/reference/c.md", "cpp.md#absent"),
    ("docs/reference/c.md", "../../examples/absent"),
    ("examples/quickstart/README.md", "../../docs/reference/python.md#absent"),
]


class Checks(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.root)
        for path in repository():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / path, self.root / path)
        subprocess.run(["git", "init", "--quiet"], cwd=self.root, check=True)

    def append(self, path: str, text: str) -> None:
        with open(self.root / path, "a") as file:
            print(f"\n{text}", file=file)

    def complaints(self, *arguments: str) -> str:
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=self.root, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 1, done.stderr)
        return done.stderr

    def test_a_name_without_a_comment_and_a_stale_page_fail(self) -> None:
        for path, code, _ in UNCOMMENTED:
            self.append(path, code)
        said = self.complaints("scripts/manual/reference.py", "--check")
        for _, _, name in UNCOMMENTED:
            self.assertIn(f": {name} has no comment.", said)
        for page in "c", "cpp", "python":
            self.assertIn(f"docs/reference/{page}.md is stale.", said)

    def test_broken_links_fail_and_good_ones_lead_into_the_site(self) -> None:
        for path, target in BROKEN:
            self.append(path, f"[link]({target})")
        pair = "```cpp\n[&](auto x) {};\n```\n\n```python\npass\n```"
        self.append("docs/reference/c.md", f"[a](../../run) [b](../../scripts)\n\n{pair}")
        said = self.complaints("-m", "mkdocs", "build", "--strict")
        warnings = [line for line in said.splitlines() if line.startswith("WARNING")]
        for path, target in BROKEN:
            page, end = path.removeprefix("docs/"), target.rpartition("/")[2]
            self.assertTrue(any(page in line and end in line for line in warnings), said)
        site = self.root / "build/site"
        html = (site / "reference/c.html").read_text()
        for target in "repository/run.html", "repository/scripts/index.html":
            self.assertIn(f'href="../{target}"', html)
            self.assertTrue((site / target).exists())
        self.assertRegex(html, r"<label [^>]*>C\+\+</label><label [^>]*>Python</label>")


if __name__ == "__main__":
    unittest.main()
