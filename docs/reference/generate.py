#!/usr/bin/env python3
"""Generates the API reference with Doxygen, and fails if a public name has no comment.

Usage: generate.py ROOT OUTPUT, where ROOT holds lockstep.hpp. It prints the first page's path.
"""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent.parent / ".ci"))
from headers import public_headers  # noqa: E402


def hide_detail(header: str) -> str:
    """Removes the comments on the names in `detail`, so that Doxygen leaves those names out.

    The public members of its classes keep their comments, because a public class may inherit them.
    Telling Doxygen to exclude the namespace would lose those. Line numbers do not change.
    """
    lines = []
    depth = 0  # The number of open braces, counted from the start of a `detail` namespace.
    for line in header.splitlines():
        code = line.split("//")[0]
        if depth > 0 or re.match(r"namespace [\w:]*\bdetail \{", code):
            line = code if depth <= 1 else line.replace("protected:", "private:")
            depth += code.count("{") - code.count("}")
        # Doxygen would list the members of a private base class as if they were public.
        lines.append(re.sub(r"private detail::\w+, |(,| :) private detail::\w+(?= \{)", "", line))
    return "\n".join(lines) + "\n"


def run_doxygen(root: Path, output: Path) -> list[str]:
    """Runs Doxygen on copies of the public headers, and returns its warnings."""
    for folder in ("headers", "html", "xml"):
        shutil.rmtree(output / folder, ignore_errors=True)
    for header in public_headers(root):
        copy = output / "headers/lockstep" / header
        copy.parent.mkdir(parents=True, exist_ok=True)
        text = hide_detail((root / header).read_text())
        # Name the file, or Doxygen would take the first word of the sentence for its name.
        copy.write_text(text.replace("/// \\file ", f"/// \\file lockstep/{header} "))
    settings = f"""{(HERE / "Doxyfile").read_text()}
        INPUT = headers "{root / "docs/reference/main_page.dox"}"
        RECURSIVE = YES
        STRIP_FROM_PATH = headers
        STRIP_FROM_INC_PATH = headers
    """
    result = subprocess.run(
        ["doxygen", "-"], input=settings, cwd=output, text=True, capture_output=True, check=False
    )
    warnings = result.stderr.replace(f"{output}/headers/lockstep/", "").splitlines()
    return warnings if result.returncode == 0 else [*warnings, "Doxygen failed"]


def text_of(element: Element, *tags: str) -> str:
    return "".join(
        text for tag in tags for part in element.findall(tag) for text in part.itertext()
    )


def needs_comment(member: Element) -> bool:
    name, arguments = text_of(member, "name"), text_of(member, "argsstring")
    if member.get("prot") == "private":
        return False
    if member.get("kind") == "friend":
        return bool(arguments)  # A friend function is part of the API, and a friend class is not.
    if "->" in arguments and not text_of(member, "type"):
        return False  # A deduction guide adds no name.
    is_special = name == "operator=" or re.fullmatch(r"(constexpr)?", text_of(member, "type"))
    return not (is_special and re.search(r"= *(default|delete)$", arguments))


def is_public(compound: Element) -> bool:
    """Returns whether this part of the XML is a header, or a public namespace or class."""
    name = text_of(compound, "compoundname")
    if compound.get("kind") in ("dir", "page") or name.endswith(".dox") or name == "std":
        return False
    return compound.get("prot") != "private" and "detail" not in name.split("::")


def place_of(element: Element) -> tuple[str, int]:
    location = element.findall("location")[0].attrib
    return location["file"].removeprefix("lockstep/"), int(location.get("line", 1))


def public_names(compound: Element) -> Iterator[tuple[str, Element, tuple[str, int]]]:
    """Yields the name, XML and place of `compound` itself, and of each of its public members."""
    yield text_of(compound, "compoundname"), compound, place_of(compound)
    for member in compound.iter("memberdef"):
        if needs_comment(member):
            yield text_of(member, "name", "argsstring"), member, place_of(member)
            for value in member.findall("enumvalue"):
                yield text_of(value, "name"), value, place_of(member)


def undocumented_names(xml: Path) -> list[str]:
    missing = {  # A set, because an inherited member appears once for each derived class.
        (place, name)
        for file in xml.glob("*.xml")
        for compound in filter(is_public, ElementTree.parse(file).findall("compounddef"))
        for name, element, place in public_names(compound)
        if not text_of(element, "briefdescription", "detaileddescription").strip()
    }
    return [f"{file}:{line}: {name} has no /// comment" for (file, line), name in sorted(missing)]


def main() -> int:
    root, output = (Path(argument).resolve() for argument in sys.argv[1:])
    errors = run_doxygen(root, output) + undocumented_names(output / "xml")
    for error in errors:
        print(error, file=sys.stderr)
    print(output / "html/index.html")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
