"""A page of the reference, in any of the languages, and its Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WIDTH = 80  # A longer signature gets a line for each parameter.


@dataclass
class Entry:
    """A public name. A field is an item of a list, and anything else gets a heading."""

    name: str
    code: str
    text: str
    place: str
    is_field: bool = False
    members: list[Entry] = field(default_factory=list)


@dataclass
class Section:
    title: str
    text: str
    entries: list[Entry]


@dataclass
class Page:
    language: str
    title: str
    text: str
    sections: list[Section]

    def entries(self) -> Iterator[Entry]:
        for section in self.sections:
            waiting = list(section.entries)
            while waiting:
                yield (entry := waiting.pop(0))
                waiting += entry.members


def slug(heading: str) -> str:
    """The anchor of a heading, on a forge and in the site."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def wrapped(start: str, parameters: list[str], end: str) -> str:
    line = f"{start}({', '.join(parameters)}){end}"
    if len(line.splitlines()[-1]) <= WIDTH or not parameters:
        return line
    return f"{start}(\n    " + ",\n    ".join(parameters) + f"\n){end}"


def one_line(text: str) -> str:
    return " ".join(text.split())


def item(member: Entry, owner: Entry) -> str:
    """The start of a field's item: its name, and then its type and its value."""
    name = re.split(r"::|\.", member.name)[-1]
    declared, _, value = re.sub(r"\{(\w*)\}$", r" = \1", member.code).partition(" = ")
    kind = re.sub(rf"^{name}(: |$)| {name}\b(?=[\[\]\d]*$)", "", declared)
    if not kind or kind.startswith("static"):
        note = f" = `{value}`" if value else ""
    elif value and owner.name.endswith(("Options", "Spec", "Descriptor")):
        note = f" (`{kind}`, by default `{value}`)"
    else:
        note = f" (`{kind}`)"
    return f"- **`{name}`**{note}: "


def markdown(page: Page) -> str:
    outer = [entry for section in page.sections for entry in section.entries]
    names = {entry.name for entry in outer if not entry.code.startswith(("import", "namespace"))}
    blocks: list[str] = []
    anchors: set[str] = set()
    previous: dict[int, str] = {}

    def link(name: str) -> str:
        return f"[`{name}`](#{slug(name)})"

    def prose(text: str, subject: str = "") -> str:
        """Links the page's other names, and keeps an angle bracket from becoming a tag."""

        def convert(found: re.Match[str]) -> str:
            name = (found[1] or "").removesuffix("()")
            if name in names and name != subject and (name == found[1] or name not in methods):
                return f"[{found[0]}](#{slug(name)})"
            return "&lt;" if found[0] == "<" else found[0]

        text = re.sub(r"^(?!- |  )(.+)\n- ", r"\1\n\n- ", text, flags=re.MULTILINE)
        return re.sub(r"^    .*|`([^`]+)`|<", convert, text, flags=re.MULTILINE)

    def heading(level: int, title: str) -> None:
        if level == 4 and slug(title) in map(slug, names):  # as Pool.stats and PoolStats do
            title += " (method)"
        if slug(title) == previous.get(level):  # Overloads share a heading.
            return
        if slug(title) in anchors:
            raise SystemExit(f"{page.title}: an earlier heading has the anchor of {title}.")
        previous[level] = slug(title)
        anchors.add(slug(title))
        blocks.append(f"{'#' * level} {title}")

    def add(entry: Entry, level: int, subject: str) -> None:
        heading(level, f"`{entry.name}`")
        blocks.extend([f"```{page.language}\n{entry.code}\n```", prose(entry.text, subject)])
        fields = [member for member in entry.members if member.is_field]
        blocks.append("\n".join(item(each, entry) + prose(one_line(each.text)) for each in fields))
        for member in entry.members:
            if not member.is_field:
                add(member, 4, subject)

    methods = {
        re.split(r"::|\.", each.name)[-1] for each in page.entries() if each.name not in names
    }
    blocks.append("<!-- ./run docs writes this page from the comments in the source. -->")
    heading(1, page.title)
    blocks.append(prose(page.text))
    for section in page.sections:
        heading(2, section.title)
        blocks.append(prose(section.text))
        entries = sorted(section.entries, key=lambda each: each.name.endswith(("Stats", "Status")))
        blocks.append(", ".join(dict.fromkeys(link(each.name) for each in entries)))
        for entry in entries:
            add(entry, 3, entry.name)
    return "\n\n".join(block for block in blocks if block) + "\n"
