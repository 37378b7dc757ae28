"""The figures of the comparison, as Markdown tables and as a plot."""

import statistics
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from html import escape

OURS = "Scabbard"
COLUMNS = ["Nothing", OURS, "bubblewrap", "sandbox-runtime", "Codex", "FastMCP", "mcp-proxy"]
BEGIN, END = "<!-- scripts/bench compare writes from here -->", "<!-- to here -->"
PANEL, LABELS, LONGEST, LINE, MARGIN = 440, 112, 170, 19, 16
# The plot has a ground of its own, so it can be read where a page's theme is not the browser's.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 } .title { font-size: 13px; font-weight: 600 }
.ground { fill: #fff } .bar { fill: #8c959f } .ours { fill: #0969da } .note { fill: #59636e } .missed { fill: #cf222e }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .ground { fill: #0d1117 } .bar { fill: #6e7681 } .ours { fill: #4493f8 }
  .note { fill: #9198a1 } .missed { fill: #ff7b72 }
}
"""

# The samples, or the reason that there can be none.
type Cell = list[float] | str


@dataclass
class Row:
    title: str
    cells: Mapping[str, Cell]
    pick: Callable[[Iterable[float]], float] = statistics.median
    baseline: str | None = None
    # The most that Scabbard may take, as a multiple of the baseline.
    target: float | None = None
    is_size: bool = False

    def names(self) -> list[str]:
        return sorted(self.cells, key=COLUMNS.index)

    def figures(self) -> dict[str, float]:
        return {name: self.pick(cell) for name, cell in self.cells.items() if not isinstance(cell, str)}

    def is_missed(self) -> bool:
        figures = self.figures()
        return bool(self.baseline and self.target and figures[OURS] > self.target * figures[self.baseline])

    def amount(self, value: float) -> str:
        scaled, unit = (value / 2**20, "MiB") if self.is_size else (value, "s") if value >= 1 else (value * 1e3, "ms")
        return f"{scaled:,.{0 if scaled >= 100 else 1 if scaled >= 10 else 2}f} {unit}"

    def text(self, name: str) -> str:
        figures = self.figures()
        if name not in figures:
            return f"cannot: {self.cells[name]}"
        if self.baseline in (None, name):
            return self.amount(figures[name])
        ratio = figures[name] / figures[self.baseline]
        return f"{self.amount(figures[name])} ({ratio:.{2 if ratio < 10 else 0}f}x)"

    def spread(self) -> float:
        """How far Scabbard's slowest round is above its fastest."""
        samples = self.cells[OURS]
        assert not isinstance(samples, str)
        return max(samples) / min(samples) - 1

    def line(self) -> list[str]:
        verdict = f"{self.target:g}x, {'**missed**' if self.is_missed() else 'met'}" if self.target else ""
        rounds = f"{len(self.cells[OURS])}, {self.spread():.0%}"
        return [self.title, *map(self.text, self.names()), verdict, rounds]


def tables(rows: list[Row]) -> str:
    """One table for each set of tools."""
    groups: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row.names()), []).append(row)
    texts = []
    for names, members in groups.items():
        head = ["Measure", *names, "Scabbard's target", "Rounds, spread"]
        lines = [f"| {' | '.join(cells)} |" for cells in (head, *(row.line() for row in members))]
        texts.append("\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]))
    return "\n\n".join(texts)


def panel(row: Row) -> str:
    figures = row.figures()
    missed = f'<tspan class="missed"> (target of {row.target:g}x missed)</tspan>' if row.is_missed() else ""
    parts = [f'<text class="title" y="13">{escape(row.title)}{missed}</text>']
    for place, name in enumerate(row.names()):
        top, left, text = 22 + place * LINE, LABELS, escape(row.text(name))
        parts.append(f'<text x="{LABELS - 8}" y="{top + 11}" text-anchor="end">{escape(name)}</text>')
        if name in figures:
            width = max(1, round(LONGEST * figures[name] / max(figures.values())))
            kind = "ours" if name == OURS else "bar"
            parts.append(f'<rect class="{kind}" x="{left}" y="{top}" width="{width}" height="14"/>')
            parts.append(f'<text x="{left + width + 6}" y="{top + 11}">{text}</text>')
        else:
            parts.append(f'<text class="note" x="{left}" y="{top + 11}">{text}</text>')
    return "\n".join(parts)


def plot(rows: list[Row]) -> str:
    """Panels of bars, two abreast. Each has a linear scale of its own, from zero."""
    top, panels = MARGIN + 28, []
    for first in range(0, len(rows), 2):
        pair = rows[first : first + 2]
        for column, row in enumerate(pair):
            panels.append(f'<g transform="translate({MARGIN + column * PANEL} {top})">\n{panel(row)}\n</g>')
        top += 36 + LINE * max(len(row.cells) for row in pair)
    size = f'width="{2 * PANEL}" height="{top}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {2 * PANEL} {top}" role="img">',
            "<title>Scabbard beside other sandboxes and MCP proxies</title>",
            f"<style>{STYLE}</style>",
            f'<rect class="ground" {size} rx="6"/>',
            f'<text class="note" x="{MARGIN}" y="{MARGIN + 10}">Shorter is better. Scales differ by panel.</text>',
            *panels,
            "</svg>\n",
        ]
    )


def rewrite(page: str, figures: str) -> str:
    """The page, with new text between its markers."""
    before, _, rest = page.partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"the page needs the line {BEGIN} and, after it, {END}")
    return f"{before}{BEGIN}\n\n{figures}\n\n{END}{after}"
