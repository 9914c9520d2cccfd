"""MkDocs's hooks, by which pages that were written for a forge work in the site too.

A file or folder outside docs/ that a page links to gets a page under repository/, so MkDocs checks
those links like any other. A block of C++ that is followed by one of Python becomes a pair of tabs.
"""

from __future__ import annotations

import functools
import logging
import posixpath
import re
import subprocess
import textwrap
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[2]
IMAGES = (".svg", ".png", ".jpg")
CODE_OR_LINK = re.compile(
    r"(?P<ticks>`+)(?s:.*?)(?P=ticks)|(?P<start>\]\(|^\[[^]]+\]: )(?P<path>[^\s#():]+)(?=[#)\s])",
    re.MULTILINE,
)
BLOCK = r"\n(?:(?!```).*\n)*```\n"
PAIR = re.compile(rf"^(```cpp{BLOCK})\n*(```python{BLOCK})", re.MULTILINE)


@functools.cache
def repository() -> list[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    return [path for path in listed if (ROOT / path).exists()]


def children(folder: str) -> list[str]:
    inside = (
        path.removeprefix(f"{folder}/") for path in repository() if path.startswith(f"{folder}/")
    )
    return sorted({path.partition("/")[0] for path in inside})


def page_of(path: str) -> str:
    """Where the site has a path of the repository."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    if children(path):
        return f"repository/{path}/README.md"
    return f"repository/{path}" + ("" if path.endswith((".md", *IMAGES)) else ".md")


def text_of(path: str) -> str:
    if path.endswith(".md") and path in repository():
        return (ROOT / path).read_text()
    start = "---\nsearch:\n  exclude: true\n---\n\n# "
    if path not in repository():  # It is the README of a folder that has none.
        folder = posixpath.dirname(path)
        items = "".join(f"- [`{name}`]({name})\n" for name in children(folder))
        return f"{start}`{folder}`\n\n{items}"
    language = Path(path).suffix.removeprefix(".") or "sh"
    return f"{start}`{path}`\n\n`````{language}\n{(ROOT / path).read_text()}\n`````\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    repository.cache_clear()
    waiting = [path for path in repository() if path.endswith(".md")]
    seen = set(waiting)

    def relink(source: str, found: re.Match[str]) -> str:
        if found["ticks"]:
            return found[0]
        path = posixpath.normpath(posixpath.join(posixpath.dirname(source), found["path"]))
        if children(path):
            path += "/README.md"
        elif path not in repository():
            logging.getLogger("mkdocs").warning("%s: %s does not exist.", source, found["path"])
            return found[0]
        if path not in seen:
            seen.add(path)
            waiting.append(path)
        return found["start"] + posixpath.relpath(page_of(path), f"./{page_of(source)}/..")

    while waiting:
        path = waiting.pop()
        page = page_of(path)
        if path.endswith(IMAGES):
            file = File.generated(config, page, abs_src_path=str(ROOT / path))
        else:
            text = CODE_OR_LINK.sub(functools.partial(relink, path), text_of(path))
            file = File.generated(config, page, content=text)
        if not path.startswith("docs/"):
            file.inclusion = InclusionLevel.NOT_IN_NAV
        if replaced := files.get_file_from_path(page):
            files.remove(replaced)
        files.append(file)
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    def tabs(pair: re.Match[str]) -> str:
        cpp, python = (textwrap.indent(block, "    ") for block in pair.groups())
        return f'===! "C++"\n\n{cpp}\n=== "Python"\n\n{python}'

    return PAIR.sub(tabs, markdown)
