"""Draws the lessons' pictures from traces of the lessons themselves.

Usage: draw_lessons.py PROGRAMS, where PROGRAMS is a build's bin folder. Use an idle machine.
"""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import xml.etree.ElementTree as ET
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

WIDTH = 840
INK, MUTED, PAPER = "#1f2630", "#5b6572", "#ffffff"
COLOURS = {
    "forward": "#1b8a7d",
    "backward": "#2f6fd0",
    "optimizer": "#b5488f",
    "waiting": "#dde1e6",
    "all-reduce": "#c4610c",
    "all-gather": "#e0a030",
    "reduce-scatter": "#8a3b12",
}


@dataclass(frozen=True)
class Span:
    """One span of a trace. Its times are in milliseconds."""

    name: str
    rank: int
    start: float
    end: float

    def holds(self, other: "Span") -> bool:
        return self.rank == other.rank and self.start <= other.start <= self.end


def trace(program: Path) -> list[Span]:
    """Runs a lesson, and returns its spans in the order of their start."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "trace.json"
        environment = {**os.environ, "LOCKSTEP_TRACE": str(file)}
        subprocess.run([program], env=environment, stdout=subprocess.DEVNULL, check=True)
        events = [event for event in json.loads(file.read_text()) if event["ph"] == "X"]
    spans = [Span(e["name"], e["pid"], e["ts"] / 1e3, (e["ts"] + e["dur"]) / 1e3) for e in events]
    return sorted(spans, key=lambda span: span.start)


def inside(spans: list[Span], name: str, rank: int = 0) -> list[Span]:
    """Returns the spans inside a rank's last span of this name."""
    outer = [span for span in spans if span.name == name and span.rank == rank][-1]
    return [span for span in spans if outer.holds(span) and span is not outer]


class Picture:
    def __init__(self, description: str, height: int) -> None:
        self.root = ET.Element("svg", xmlns="http://www.w3.org/2000/svg", role="img")
        self.root.attrib |= {"width": str(WIDTH), "height": str(height)}
        self.root.attrib |= {"font-family": "system-ui, sans-serif", "font-size": "12"}
        self.add("title").text = description
        self.box(0, 0, WIDTH, height, PAPER)

    def add(self, tag: str, **attributes: str | float) -> ET.Element:
        texts = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 1):g}"
            for name, value in attributes.items()
        }
        return ET.SubElement(self.root, tag, texts)

    def box(self, x: float, y: float, w: float, h: float, fill: str, **more: str | float) -> None:
        self.add("rect", x=x, y=y, width=w, height=h, fill=fill, **more)

    def text(self, x: float, y: float, text: str, fill: str = INK, **more: str | float) -> None:
        self.add("text", x=x, y=y, fill=fill, **more).text = text

    def arrow(self, x: float, y: float, dx: int, dy: int, length: float) -> None:
        """Draws an arrow along an axis. One of dx and dy is 1 or -1, and the other is 0."""
        path = f"M{x} {y} l{dx * length} {dy * length} m{-5 * dx - 4 * dy} {-5 * dy - 4 * dx} "
        path += f"l{5 * dx + 4 * dy} {5 * dy + 4 * dx} l{-5 * dx + 4 * dy} {-5 * dy + 4 * dx}"
        self.add("path", d=path, fill="none", stroke=COLOURS["all-reduce"], stroke_width=1.5)

    def save(self, name: str) -> None:
        ET.indent(self.root, "")
        (Path(__file__).parent / name).write_text(ET.tostring(self.root, "unicode") + "\n")


def draw_ring(spans: list[Span]) -> None:
    """Draws what the four ranks of lesson 5 hold after each hop."""
    held = [
        [s.name.split()[1:] for s in inside(spans, "Round a ring", rank) if "holds" in s.name]
        for rank in range(4)
    ]
    picture = Picture("What four ranks hold after each hop of a ring all-reduce", 350)
    shades = ["#e3edfb", "#aec9f2", "#5d93e0", "#17458f"]
    corners = [(0, 0), (104, 0), (104, 70), (0, 70)]
    arrows = [(80, 10, 1, 0, 20), (142, 28, 0, 1, 34), (100, 80, -1, 0, 20), (38, 62, 0, -1, 34)]
    for hop in range(len(held[0])):
        left, top = 14 + 208 * (hop if hop < 4 else hop - 3), 54 if hop < 4 else 226
        title = "Start" if hop == 0 else f"Hop {hop}: {'add' if hop < 4 else 'copy'}"
        picture.text(left, top - 30, title, font_weight="600")
        for rank, (x, y) in enumerate(corners):
            picture.text(left + x, top + y + (35 if y else -6), f"rank {rank}", MUTED)
            for chunk, digits in enumerate(held[rank][hop]):
                terms, at = digits.count("1"), left + x + 19 * chunk
                is_new = hop > 0 and digits != held[rank][hop - 1][chunk]
                frame = COLOURS["all-reduce"] if is_new else "none"
                picture.box(at, top + y, 17, 20, shades[terms - 1], stroke=frame, stroke_width=2.5)
                ink = PAPER if terms > 2 else INK
                picture.text(at + 8.5, top + y + 14, str(terms), ink, text_anchor="middle")
        for x, y, dx, dy, length in arrows if hop > 0 else []:
            picture.arrow(left + x, top + y, dx, dy, length)
    key = "Each box is a chunk. Its number says how many ranks' terms it has. "
    for line, words in enumerate(textwrap.wrap(key + "A framed chunk has just arrived.", 28)):
        picture.text(14, 236 + 18 * line, words, MUTED)
    picture.save("ring.svg")


Lanes = dict[str, list[Span]]
"""The spans of each line of a timeline, by the line's label."""


def draw_timelines(
    name: str, description: str, timelines: dict[str, Lanes], kind_of: Callable[[Span], str]
) -> None:
    """Draws timelines to one scale. `kind_of` returns a span's key in COLOURS."""
    all_spans = {
        title: [span for lane in lanes.values() for span in lane]
        for title, lanes in timelines.items()
    }
    starts = {title: min(span.start for span in spans) for title, spans in all_spans.items()}
    lengths = {t: max(span.end for span in spans) - starts[t] for t, spans in all_spans.items()}
    scale = (WIDTH - 84) / max(lengths.values())
    picture = Picture(description, 40 + sum(34 + 22 * len(lanes) for lanes in timelines.values()))

    kinds = {kind_of(span) for spans in all_spans.values() for span in spans}
    for place, kind in enumerate(kind for kind in COLOURS if kind in kinds):
        picture.box(14 + 110 * place, 12, 12, 12, COLOURS[kind])
        picture.text(31 + 110 * place, 22, kind, MUTED)
    y = 34
    for title, lanes in timelines.items():
        picture.text(14, y + 22, f"{title} ({lengths[title]:.0f} ms)", font_weight="600")
        y += 30
        for label, lane in lanes.items():
            picture.text(14, y + 14, label, MUTED)
            picture.box(70, y, lengths[title] * scale, 19, "#f5f6f8")
            for span in lane:
                x, width = (
                    70 + (span.start - starts[title]) * scale,
                    (span.end - span.start) * scale,
                )
                picture.box(x, y, max(width - 0.6, 0.6), 19, COLOURS[kind_of(span)])
                if span.name[1:].isdigit():
                    picture.text(
                        x + width / 2,
                        y + 14,
                        span.name[1:],
                        PAPER,
                        text_anchor="middle",
                        font_size=10,
                    )
            y += 22
        y += 4
    picture.save(name)


def kind_in_step(span: Span) -> str:
    return "all-reduce" if span.name.startswith("gradient bucket") else span.name.replace("_", "-")


def last_step(spans: list[Span], title: str) -> Lanes:
    """Returns rank 0's work and transfers in the last step of the run with this title."""
    step = [
        span
        for span in inside(inside(spans, title), "training step")
        if kind_in_step(span) in COLOURS
    ]
    end = max(span.end for span in step if span.name == "optimizer")
    step = [span for span in step if span.start < end]
    work = ("forward", "backward", "optimizer", "waiting")
    return {
        # The waits come last, so that they are drawn over the passes that contain them.
        "work": sorted((s for s in step if s.name in work), key=lambda s: s.name == "waiting"),
        "link": [span for span in step if span.name not in work],
    }


def stages(spans: list[Span], title: str) -> Lanes:
    return {
        f"stage {rank}": [span for span in inside(spans, title, rank) if span.name[1:].isdigit()]
        for rank in range(4)
    }


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    programs = Path(sys.argv[1]).resolve()
    draw_ring(trace(programs / "lesson-5"))

    spans = trace(programs / "lesson-6")
    titles = ["Hooks", "Hooks and buckets", "Hooks, buckets and overlap"]
    steps = {title: last_step(spans, title) for title in titles}
    draw_timelines("buckets.svg", "One step with hooks, buckets and overlap", steps, kind_in_step)

    spans = trace(programs / "lesson-10")
    titles = ["DDP", "Fully sharded", "Fully sharded, with overlap"]
    steps = {title: last_step(spans, title) for title in titles}
    draw_timelines("sharding.svg", "One step with DDP and with full sharding", steps, kind_in_step)

    spans = trace(programs / "lesson-11")
    titles = [f"Micro-batches: {count}" for count in (1, 4, 8)]
    draw_timelines(
        "pipeline.svg",
        "One step of a pipeline of four stages, with 1, 4 and 8 micro-batches",
        {title: stages(spans, title) for title in titles},
        lambda span: "forward" if span.name[0] == "F" else "backward",
    )


if __name__ == "__main__":
    main()
