"""A report as a PDF that needs no LaTeX: the figures, then the tables."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

import matplotlib
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from rlrun.reports.table import Table

_WIDEST_TEXT = 44  # characters in a column
_LINES_ON_A_PAGE = 60
_POINTS = 8
_LETTER_WIDTH, _LINE_HEIGHT = (
    0.602 * _POINTS / 72,
    1.5 * _POINTS / 72,
)  # inches, in DejaVu Sans Mono


def write_pdf(figures: Sequence[Figure], tables: Sequence[Table], path: Path) -> None:
    lines = [line for table in tables for line in _lines(table)]
    pages = [lines[at : at + _LINES_ON_A_PAGE] for at in range(0, len(lines), _LINES_ON_A_PAGE)]
    # Conferences refuse the Type 3 fonts that Matplotlib embeds by default.
    with matplotlib.rc_context({"pdf.fonttype": 42}), PdfPages(path) as pdf:
        for figure in [*figures, *map(_page, pages)]:
            pdf.savefig(figure)


def _lines(table: Table) -> Iterator[str]:
    rows = [
        [textwrap.wrap(x, _WIDEST_TEXT) for x in line] for line in (table.headings, *table.lines)
    ]
    widths = [max(len(x) for cell in column for x in cell) for column in zip(*rows, strict=True)]
    rule = "─" * (sum(widths) + 2 * len(widths) - 2)
    yield from textwrap.wrap(table.caption, max(len(rule), 80))
    for index, row in enumerate(rows):
        if index < 2:
            yield rule
        for parts in zip_longest(*row, fillvalue=""):
            yield "  ".join(
                part.ljust(width) if column < table.text_columns else part.rjust(width)
                for column, (part, width) in enumerate(zip(parts, widths, strict=True))
            )
    yield from (rule, "")


def _page(lines: list[str]) -> Figure:
    width = max(map(len, lines)) * _LETTER_WIDTH + 1
    height = len(lines) * _LINE_HEIGHT + 1
    page = Figure(figsize=(width, height))
    for index, line in enumerate(lines):
        top = 1 - (0.6 + index * _LINE_HEIGHT) / height
        page.text(0.5 / width, top, line, family="monospace", size=_POINTS, parse_math=False)
    return page
