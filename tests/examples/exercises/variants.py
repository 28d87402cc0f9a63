"""Grades the variants of the solutions: typical mistakes, and other right answers.

Usage: variants.py GRADER [EXERCISE...]. The README of the solutions describes the files.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

SOLUTIONS = Path(__file__).resolve().parents[3] / "examples/exercises/solutions"


@dataclass
class Variant:
    solution: Path
    title: str
    hint: str = ""
    passes: bool = False
    changes: list[list[str]] = field(default_factory=list)
    """Each change is the old code, followed by the lines of the new."""

    def source(self) -> str:
        text = self.solution.read_text()
        for old, *new in self.changes:
            found = list(re.finditer(r"\s*".join(map(re.escape, "".join(old.split()))), text))
            if len(found) != 1:
                raise ValueError(f"{self.title}: '{old}' is in the solution {len(found)} times")
            text = text[: found[0].start()] + "\n".join(new) + text[found[0].end() :]
        return text


def number_of(solution: Path) -> int:
    return int(solution.name.split("_")[0])


def read_variants(solution: Path) -> list[Variant]:
    variants: list[Variant] = []
    for line in (SOLUTIONS / "variants" / f"{solution.stem}.txt").read_text().splitlines():
        kind, _, rest = line.partition(" ")
        if kind == "#":
            variants.append(Variant(solution, rest))
        elif kind == "hint:":
            variants[-1].hint = rest
        elif kind == "passes":
            variants[-1].passes = True
        elif kind == "-":
            variants[-1].changes.append([rest])
        elif kind == "+":
            variants[-1].changes[-1].append(rest)
        elif line:
            raise ValueError(f"{solution.stem}.txt has the unknown line '{line}'")
    if any(variant.passes == bool(variant.hint) or not variant.changes for variant in variants):
        raise ValueError(f"{solution.stem}.txt: a variant needs a change, and 'hint:' or 'passes'")
    if sum(not variant.passes for variant in variants) < 3:
        raise ValueError(f"{solution.stem}.txt has fewer than three wrong answers")
    return variants


def problem_with(variant: Variant, grader: str) -> str:
    """Returns what is wrong with the variant's grade, or nothing."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "answer.cpp"
        file.write_text(variant.source())
        command = [grader, str(number_of(variant.solution)), "--json", "--file", str(file)]
        graded = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if graded.returncode not in (0, 1):
        return f"the grader has failed: {graded.stderr}"
    grade = json.loads(graded.stdout)
    failed = [test for test in grade["tests"] if test["status"] != "passed"]
    if not failed:
        return "" if variant.passes else "it passes"
    if not variant.passes and variant.hint in failed[0]["hint"]:
        return ""
    return f"'{failed[0]['name']}' fails with\n{failed[0]['output']}{grade['output']}"


def main() -> int:
    grader, *wanted = sys.argv[1:]
    if not SOLUTIONS.exists():
        print("SKIPPED: the variants of the solutions [the solutions have been removed]")
        return 0
    solutions = sorted(SOLUTIONS.glob("*.cpp"), key=number_of)
    variants = [
        variant
        for solution in solutions
        if not wanted or str(number_of(solution)) in wanted
        for variant in read_variants(solution)
    ]
    failures = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        problems = pool.map(lambda variant: problem_with(variant, grader), variants)
        for variant, problem in zip(variants, problems, strict=True):
            print(f"{variant.solution.stem}: {variant.title}: {problem or 'ok'}", flush=True)
            failures += bool(problem)
    wrong = sum(not variant.passes for variant in variants)
    print(f"{wrong} wrong and {len(variants) - wrong} right answers, {failures} graded wrongly")
    return 1 if failures or not variants else 0


if __name__ == "__main__":
    sys.exit(main())
