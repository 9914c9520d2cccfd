"""Reads the public names of the C and C++ headers, with their `///` comments.

A declaration needs no comment of its own if it directly follows another of its name, or one whose
comment names it. Nor does an enumerator that its enum's comment names, or a member in STANDARD.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import tree_sitter_cpp
from pages import ROOT, Entry, Page, Section, wrapped
from tree_sitter import Language, Node, Parser

CPP_INTRODUCTION = """\
Every name is in the namespace `tensorhop`, and nothing in `tensorhop::detail` is public.
`<tensorhop/tensorhop.hpp>` includes all but `dlpack.hpp` and `cuda.hpp`, and each header also
compiles alone. A failure throws an `Error`, and a word such as `timeout` below is its `Errc`.
A plain verb blocks, and its `try_` twin takes a `Wait`.
[The limits](limits.md) have a page of their own."""

CPP_SECTIONS = {
    "Pools and buffers": "pool pool_options buffer",
    "Tensors": "tensor dtype shape bundle",
    "Messages and channels": "message message_traits channel detail/tensor/received",
    "Broadcasts": "broadcast",
    "Publications and caches": "publish cache cache_options",
    "Making calls": "client stream call_options service_stats",
    "Answering calls": "server service_options",
    "Worker processes": "workers worker_options",
    "Batching": "batcher batch_options",
    "Waiting": "wait wait_set",
    "Errors": "error",
    "DLPack": "dlpack",
    "GPU memory": "cuda",
    "Version": "version",
}

# These mean what they do in the standard library.
STANDARD = re.compile(
    r"~\w+|operator(=|==|\*|->|\+\+)|begin|end|value_type|difference_type|(const_)?iterator"
)
CLOSED = ("compound_statement", "field_declaration_list", "template_argument_list")
DECLARATIONS = (
    *("class_specifier", "struct_specifier", "enum_specifier", "type_definition"),
    *("template_declaration", "friend_declaration", "field_declaration"),
    *("function_definition", "declaration", "alias_declaration", "enumerator", "preproc_def"),
)


def text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def parse(path: Path) -> Node:
    return Parser(Language(tree_sitter_cpp.language())).parse(path.read_bytes()).root_node


def trails(comment: Node) -> bool:
    before = comment.prev_sibling
    return before is not None and last_row(before) == comment.start_point.row


def last_row(node: Node) -> int:
    return node.end_point.row - (node.end_point.column == 0)  # A macro has its newline.


def comment_of(node: Node) -> str:
    after = node.next_named_sibling
    if after and text(after).startswith("///<") and after.start_point.row == last_row(node):
        return text(after).removeprefix("///< ")
    lines: list[str] = []
    while (before := node.prev_sibling) and before.type == "comment" and not trails(before):
        if last_row(before) + 1 != node.start_point.row:
            break
        if text(before).startswith("///"):
            lines.insert(0, text(before)[4:])
        node = before
    return "\n".join(lines)


def find(node: Node, *kinds: str) -> Node | None:
    """The first node of one of these kinds, outside any body."""
    if node.type in kinds:
        return node
    inside = [] if node.type in CLOSED else node.named_children
    return next(filter(None, (find(child, *kinds) for child in inside)), None)


def name_of(node: Node) -> str:
    if node.type in ("template_declaration", "friend_declaration"):
        return name_of(node.named_children[-1])
    if node.type == "operator_cast":
        return f"operator {text(node.child_by_field_name('type'))}"
    if node.type == "reference_declarator":
        return name_of(node.named_children[0])
    if node.type == "qualified_identifier":
        return text(node)
    inner = node.child_by_field_name("declarator") or node.child_by_field_name("name")
    inner = inner or node.child_by_field_name("type")
    return name_of(inner) if inner else text(node)


def tidy(code: str) -> str:
    """What a user need not see goes."""
    code = re.sub(r"//.*|\[\[.*?\]\]|__attribute__\(\(.*?\)\)\)|\b(inline|friend) ", "", code)
    code = " ".join(code.replace("\\\n", "").replace("detail::no_options", "{}").split())
    return re.sub(r"detail::(\w+::)*", "", code).removesuffix(";").strip()


def code_of(node: Node) -> str:
    if node.type == "template_declaration":
        parameters = tidy(text(node.child_by_field_name("parameters")))
        inner = code_of(node.named_children[-1])
        return inner if parameters == "<class = void>" else f"template {parameters}\n{inner}"
    ends = ("compound_statement", "field_initializer_list", "field_declaration_list")
    body = find(node, *ends, "enumerator_list", "default_method_clause")
    source = node.text or b""
    if body:
        source = source[: body.start_byte - node.start_byte]
    listed = find(node, "parameter_list")
    if not listed or not find(node, "function_declarator", "operator_cast"):
        code = tidy(source.decode())
        return re.sub(r"^(concept \w+|using \w+(?=.*::type$)) = .*", r"\1 = /* see below */", code)
    start = source[: listed.start_byte - node.start_byte].decode()
    end = tidy(source[listed.end_byte - node.start_byte :].decode())
    each = [tidy(text(child)) for child in listed.named_children if child.type != "comment"]
    return wrapped(tidy(start), each, f" {end};" if end else ";")


def is_public(node: Node, path: Path) -> bool:
    """A forward declaration is not, nor what takes a type of `detail`, nor a header's own macro."""
    name = name_of(node)
    if node.type == "preproc_def":
        return not name.endswith("_H") and f"#undef {name}" not in path.read_text()
    if "::" in name or re.search(r"[(,] *detail::", text(find(node, "parameter_list"))):
        return False
    return not re.fullmatch(r"(template <.*>\s)?(friend )?(class|struct) [^{]*", text(node))


def declarations(parent: Node, path: Path, scope: str = "") -> Iterator[tuple[str, Node]]:
    """The public ones in a file or a body, each with its qualified name."""
    is_open = parent.parent is None or parent.parent.type != "class_specifier"
    for node in parent.named_children:
        if node.type == "access_specifier":
            is_open = text(node) == "public"
        elif node.type == "namespace_definition" and "detail" not in name_of(node):
            inner = f"{scope}{name_of(node)}::".removeprefix("tensorhop::")
            if inner:
                yield inner.removesuffix("::"), node
            yield from declarations(node, path, inner)
        elif node.type == "ERROR" and not text(node).startswith("#"):
            raise SystemExit(f"{path}:{node.start_point.row + 1}: this cannot be parsed.")
        elif node.type.startswith(("preproc_if", "preproc_el", "linkage", "declaration_list")):
            yield from declarations(node, path, scope)
        elif is_open and node.type in DECLARATIONS and is_public(node, path):
            yield scope + name_of(node), node


def entry_of(name: str, node: Node, path: Path) -> Entry:
    place = f"{path.relative_to(ROOT)}:{node.start_point.row + 1}"
    if node.type == "namespace_definition":
        return Entry(name, f"namespace tensorhop::{name}", comment_of(node), place)
    entry = Entry(name, code_of(node), comment_of(node), place)
    if function := find(node, "function_declarator", "operator_cast"):
        if name.startswith("operator"):  # Several have one name, so its last operand tells which.
            operand = function.named_children[1].named_children[-1].child_by_field_name("type")
            entry.name += f"({text(operand)})"
    elif body := find(node, "field_declaration_list", "enumerator_list"):
        entry.members = entries_of(body, path, entry)
        if name.startswith("enum "):  # C's constants have no type of their own.
            entry.name, entry.code = ", ".join(map(name_of, body.named_children)), tidy(text(node))
    else:
        entry.is_field = node.type in ("field_declaration", "enumerator")
    return entry


def entries_of(parent: Node, path: Path, owner: Entry | None = None) -> list[Entry]:
    entries: list[Entry] = []
    row = 0
    for name, node in declarations(parent, path, f"{owner.name}::" if owner else ""):
        entry, short = entry_of(name, node, path), name_of(node)
        last = entries[-1] if entries else None
        gap = path.read_text().splitlines()[row : node.start_point.row]
        row = last_row(node)
        if entry.text:
            entries.append(entry)
        elif last and all(gap) and short.startswith("enum "):
            last.members += entry.members
        elif last and all(gap) and not entry.is_field and continues(last, name):
            last.code += f"\n{entry.code}"
        elif owner:
            is_named = node.type == "enumerator" and f"`{short}`" in owner.text
            entries += [] if is_named or STANDARD.fullmatch(short) else [entry]
        elif all(each.name != name for each in entries):  # Otherwise this is its definition.
            entries.append(entry)
    return entries


def continues(last: Entry, name: str) -> bool:
    short = name.rpartition("::")[2]
    return name in (last.name, last.name.replace("::begin", "::end")) or f"`{short}`" in last.text


def cpp_page() -> Page:
    folder = ROOT / "include/tensorhop"
    unplaced = set(folder.glob("*.hpp"))
    sections = []
    for title, names in CPP_SECTIONS.items():
        paths = [folder / f"{name}.hpp" for name in names.split()]
        unplaced -= set(paths)
        files = ", ".join(f"`{path.name}`" for path in paths if path.parent == folder)
        entries = [entry for path in paths for entry in entries_of(parse(path), path)]
        sections.append(Section(title, f"These are in {files}.", entries))
    for path in folder.glob("*.hpp"):
        if (path in unplaced) == bool(entries_of(parse(path), path)):
            raise SystemExit(f"CPP_SECTIONS must have {path.name} if, and only if, it has names.")
    return Page("cpp", "C++ reference", CPP_INTRODUCTION, sections)


def c_page() -> Page:
    """A plain comment at the margin starts a section, and its first sentence is the title."""
    path = ROOT / "c/include/tensorhop/tensorhop.h"
    source = path.read_text()
    entries = entries_of(parse(path), path)
    sections: list[Section] = []
    for found in reversed(list(re.finditer(r"^(// .*\n)+", source, re.MULTILINE))):
        title, _, rest = re.sub(r"(?m)^// ", "", found[0]).strip().partition(". ")
        row = source.count("\n", 0, found.start())
        own = [entry for entry in entries if int(entry.place.split(":")[1]) > row]
        entries = entries[: len(entries) - len(own)]
        sections.insert(0, Section(title, rest, own))
    introduction = re.sub(r"(?m)^/// ?", "", source.partition("\n#")[0])
    return Page("c", "C reference", introduction, sections)
