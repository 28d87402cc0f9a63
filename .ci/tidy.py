#!/usr/bin/env python3
"""Runs clang-tidy on every C++ source, or on those whose paths start with an argument.

First configure the test preset with CUDA and the simulator, as .ci/run does.

clang-tidy spends most of its time on headers, so related sources are checked as one unit: those
of a unity group, the tests or programs of a folder, or the CUDA kernels. A unit's sources are
pasted into one file. Including them would not do, because some checks look only at the main file.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build/release"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lockstep"
# This goes between two pasted files. After a macro, clang-tidy forgets which headers it has seen,
# and so does not report the second file's includes as duplicates.
SEPARATOR = "#define LOCKSTEP_NEXT_FILE\n#undef LOCKSTEP_NEXT_FILE\n"


@dataclass(frozen=True)
class Unit:
    """Sources that one run of clang-tidy checks together, and their compiler flags."""

    sources: list[Path]
    flags: list[str]


def output_of(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], cwd=ROOT, text=True)


def cached(name: str) -> str:
    """Returns the value of a variable in the build's CMake cache."""
    found = re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    if not found:
        sys.exit(f"tidy: {name} is not in the build's cache; configure it as .ci/run does")
    return found[1]


def built_units() -> list[Unit]:
    """Returns one unit for each C++ file or unity group that the build compiles."""
    units = []
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        if file.suffix == ".cu":
            continue
        words = shlex.split(entry["command"])
        # Drop the warning flags. They are meant for GCC, and the build has checked them.
        flags = [word for word in words[1 : words.index("-o")] if not word.startswith("-W")]
        is_group = file.suffix == ".cxx"
        names = re.findall(r'#include "(.*)"', file.read_text()) if is_group else [file]
        units.append(Unit([Path(name).resolve() for name in names], flags))
    return units


def stands_alone(source: Path) -> bool:
    """Returns whether no other file uses its names, so that it can go into any namespace."""
    is_whole_program = not source.stem.endswith("main") and "\nint main(" in source.read_text()
    return source.name.endswith("_test.cpp") or is_whole_program


def folder_of(source: Path) -> Path:
    """Returns the folder by which sources are joined. A folder of tests includes its subfolders."""
    parts = source.parent.relative_to(ROOT).parts
    return Path(*parts[:2]) if parts[0] == "tests" else source.parent


def text_of(source: Path) -> str:
    """Returns the text to paste, with the same lines. A stand-alone file gets its own namespace."""
    text = source.read_text()
    if not stands_alone(source):
        return SEPARATOR + text
    head = re.split(r"^(?:using|namespace|TEST_CASE)\b", text, maxsplit=1, flags=re.MULTILINE)[0]
    start = text.index("\n", head.rindex("#include")) + 1
    name = re.sub(r"\W", "_", f"{source.parent.relative_to(ROOT)}_{source.stem}")
    return f"{SEPARATOR}{text[:start]}namespace {name} {{{text[start:]}}}\n"


def merge(units: list[Unit]) -> list[Unit]:
    """Joins kernels, and stand-alone files, if they have the same folder and the same flags."""
    merged: dict[object, Unit] = {}
    for unit in units:
        key = (folder_of(unit.sources[0]), *unit.flags)
        joins = all(map(stands_alone, unit.sources)) or unit.sources[0].suffix == ".cu"
        merged.setdefault(key if joins else id(unit), Unit([], unit.flags)).sources.extend(
            unit.sources
        )
    return list(merged.values())


def unbuilt_unit(source: Path) -> Unit:
    """Makes a unit for a CUDA kernel, or for a source that only another configuration compiles.

    clang-tidy reads a kernel as plain C++, as the simulator does.
    """
    flags = ["-x", "c++", "-std=c++20", "-fopenmp", f"-I{BUILD}/include"]
    if source.suffix == ".cu":
        flags += ["-include", f"{ROOT}/tests/sim/device_code.hpp"]
    if source.suffix == ".cu" or source.stem == "no_cudnn":
        flags += ["-isystem", str(Path(cached("CMAKE_CUDA_COMPILER")).parent.parent / "include")]
        flags += ["-isystem", cached("LOCKSTEP_NCCL_INCLUDE_DIR")]
        flags += ["-idirafter", cached("LOCKSTEP_CUBLAS_INCLUDE_DIR")]
    if source.stem == "matmul_onednn":
        flags += ["-isystem", f"{CACHE}/ci-tools/include"]
    return Unit([source], flags)


def all_units() -> list[Unit]:
    listed = output_of("git", "ls-files", "-co", "--exclude-standard", "*.cpp", "*.cu")
    left = {ROOT / name for name in listed.splitlines()}
    units = []
    for unit in built_units():
        if left.intersection(unit.sources):  # Some sources are built twice.
            units.append(unit)
            left.difference_update(unit.sources)
    return merge(units + [unbuilt_unit(source) for source in sorted(left)])


def check(unit: Unit, version: str) -> str:
    """Returns clang-tidy's findings. A unit that has passed is skipped until its inputs change."""
    texts = [text_of(source) for source in unit.sources]
    joined = BUILD / "tidy" / str(unit.sources[0].relative_to(ROOT)).replace("/", "-")
    joined.write_text("".join(texts))
    folders = dict.fromkeys(f"-iquote{source.parent}" for source in unit.sources)
    flags = [*unit.flags, *folders]

    used = shlex.split(output_of("c++", *flags, "-MM", "-MT", "", joined).replace("\\\n", " "))[1:]
    inputs = [version, " ".join(flags).replace(str(ROOT), "")]
    inputs += [(ROOT / name).read_text() for name in (*used, ".clang-tidy", __file__)]
    passed = CACHE / "tidy" / hashlib.sha256("\0".join(inputs).encode()).hexdigest()
    if passed.exists():
        return ""
    command = ["clang-tidy-19", "--quiet", str(joined), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        passed.touch()
        return ""

    # Turn each line number in the pasted file back into a source file and its line.
    places = [
        f"{source.relative_to(ROOT)}:{line - SEPARATOR.count(chr(10)) + 1}"
        for source, text in zip(unit.sources, texts, strict=True)
        for line in range(text.count("\n"))
    ]
    pattern = re.escape(str(joined)) + r":(\d+)"
    output = result.stdout or result.stderr or f"{joined.name}: exit {result.returncode}\n"
    return re.sub(pattern, lambda at: places[int(at[1]) - 1], output)


def main() -> int:
    wanted = tuple(sys.argv[1:]) or ("",)
    units = [
        unit
        for unit in all_units()
        if any(str(source.relative_to(ROOT)).startswith(wanted) for source in unit.sources)
    ]
    if not units:
        sys.exit("tidy: no source was found")
    units.sort(key=lambda unit: -sum(source.stat().st_size for source in unit.sources))
    for folder in (BUILD / "tidy", CACHE / "tidy"):
        folder.mkdir(parents=True, exist_ok=True)
    version = output_of("clang-tidy-19", "--version")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        findings = [text for text in pool.map(lambda unit: check(unit, version), units) if text]
    print(*findings, sep="", end="")
    sources = {source for unit in units for source in unit.sources}
    print(
        f"clang-tidy: {len(sources)} sources in {len(units)} units, {len(findings)} with findings"
    )
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
