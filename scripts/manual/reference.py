"""reference.py [--check]: writes docs/reference/{python,cpp,c}.md from the source's comments.

It fails if a public name has no comment. With --check it writes nothing, and also fails if a page
is stale.
"""

import sys

from headers import c_page, cpp_page
from package import python_page
from pages import ROOT, markdown


def main() -> None:
    faults = []
    for page in python_page(), cpp_page(), c_page():
        faults += [f"{e.place}: {e.name} has no comment." for e in page.entries() if not e.text]
        path, text = ROOT / f"docs/reference/{page.language}.md", markdown(page)
        if "--check" not in sys.argv:
            path.write_text(text)
        elif not path.exists() or path.read_text() != text:
            faults.append(f"{path.relative_to(ROOT)} is stale. Run ./run docs, and commit it.")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
