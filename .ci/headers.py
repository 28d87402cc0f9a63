"""Reads the #include lines of Lockstep's sources."""

import re
from collections.abc import Iterator
from pathlib import Path


def includes(file: Path) -> Iterator[tuple[int, str]]:
    """Yields each included name, with its quotes or angle brackets, after its line number."""
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if found := re.match(r'\s*#\s*include\s*(<[^>]*>|"[^"]*")', line):
            yield number, found[1]


def library_path(name: str) -> str | None:
    """Turns <lockstep/core/shape.hpp> into core/shape.hpp. Returns None for any other include."""
    return name[len("<lockstep/") : -1] if name.startswith("<lockstep/") else None


def public_headers(root: Path) -> set[str]:
    """Returns the headers in `root` and those that they reach, as paths relative to `root`."""
    found: set[str] = set()
    pending = [header.name for header in root.glob("*.hpp")]
    while pending:
        header = pending.pop()
        if header not in found:
            found.add(header)
            pending += filter(None, (library_path(name) for _, name in includes(root / header)))
    return found
