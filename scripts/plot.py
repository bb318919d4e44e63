#!/usr/bin/python3
"""Draw latency and bandwidth by message size, as SVG on standard output.

Each line of standard input is PANEL, SERIES, BYTES and VALUE, separated by tabs.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from html import escape

Series = dict[str, list[tuple[int, float]]]

WIDTH, HEIGHT = 440, 320
LEFT, RIGHT, TOP, BOTTOM = 52, 424, 36, 284
COLOURS = ["#0b62a4", "#d1600f", "#2a8a4a", "#777777"]


def text(x: float, y: float, words: str, anchor: str = "middle", colour: str = "#222") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def size_name(size: int) -> str:
    units = [(1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")]
    return next(f"{size // unit} {name}" for unit, name in units if size >= unit)


def panel(title: str, series: Series) -> Iterator[str]:
    """Both axes are logarithmic."""
    sizes = sorted({size for points in series.values() for size, _ in points})
    values = [value for points in series.values() for _, value in points]
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))

    def x(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(size / sizes[0]) / math.log(sizes[-1] / sizes[0])

    def y(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * (math.log10(value) - low) / (high - low)

    yield text((LEFT + RIGHT) / 2, 20, title)
    for value in (10.0**power for power in range(low, high + 1)):
        yield f'<path d="M{LEFT} {y(value):.0f}H{RIGHT}" stroke="#ddd"/>'
        yield text(LEFT - 6, y(value) + 4, f"{value:g}", "end")
    for size in sizes:
        yield text(x(size), BOTTOM + 18, size_name(size))
    for place, (name, points) in enumerate(series.items()):
        colour = COLOURS[place % len(COLOURS)]
        path = " ".join(f"{x(size):.1f},{y(value):.1f}" for size, value in sorted(points))
        yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield text(LEFT + 8, TOP + 16 * (place + 1), name, "start", colour)


def main() -> None:
    panels: dict[str, Series] = defaultdict(lambda: defaultdict(list))
    for line in sys.stdin:
        title, name, size, value = line.split("\t")
        panels[title][name].append((int(size), float(value)))
    box = f'viewBox="0 0 {WIDTH * len(panels) + 10} {HEIGHT}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {box} font-family="sans-serif" font-size="12">')
    print('<rect width="100%" height="100%" fill="white"/>')
    for place, (title, series) in enumerate(panels.items()):
        print(f'<g transform="translate({place * WIDTH})">', *panel(title, series), "</g>", sep="\n")
    print("</svg>")


if __name__ == "__main__":
    main()
