"""A report's table for the terminal, as Markdown and as CSV. In each, users' text stays text."""

import csv
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rlrun.reports.rows import Row

_HEADINGS = ("seeds", "failed", "unfinished", "IQM", "95% interval", "median")
_FEW_SEEDS = 5


def print_table(rows: Sequence[Row]) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a line per row, for grep
    for env, members in groupby(rows, key=lambda row: row.env):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        table.add_column(Text(env), overflow="fold")
        for heading in _HEADINGS:
            table.add_column(heading, justify="right", no_wrap=True)
        for row in members:
            cells = [Text(cell) for cell in (row.label, *_cells(row))]
            if row.failed:
                cells[2].stylize("bold red")
            table.add_row(*cells)
        console.print()
        console.print(table)
    console.print()
    for note in _notes(rows):
        console.print(Text(note, style="dim"))


def write_markdown(rows: Sequence[Row], title: str, figure: Path, path: Path) -> None:
    table = [("env", "group", *_HEADINGS), ("---", "---", *["---:"] * len(_HEADINGS))]
    table += [(_escape(row.env), _escape(row.label), *_cells(row)) for row in rows]
    paragraphs = [
        f"# {_escape(title)}",
        "\n".join(f"| {' | '.join(cells)} |" for cells in table),
        " ".join(_notes(rows)),
        f"![Learning curves]({figure.name})",
    ]
    path.write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")


def write_csv(rows: Sequence[Row], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        counts = ["seeds", "failed", "unfinished"]
        writer.writerow(["env", "group", *counts, "iqm", "low", "high", "median", "run_ids"])
        for row in rows:
            writer.writerow(
                [
                    re.sub(r"^(?=[-+=@])", "'", row.env),  # or a spreadsheet takes it for a formula
                    row.label,
                    len(row.seeds),
                    row.failed,
                    row.unfinished,
                    row.iqm,
                    *(row.interval or (None, None)),
                    row.median,
                    " ".join(seed.run_id for seed in row.seeds),
                ]
            )


def _cells(row: Row) -> list[str]:
    interval = " to ".join(map(_number, row.interval)) if row.interval else "-"
    counts = map(str, (len(row.seeds), row.failed, row.unfinished))
    return [*counts, _number(row.iqm), interval, _number(row.median)]


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if 100 <= abs(value) < 1e9 else f"{value:.4g}"


def _notes(rows: Sequence[Row]) -> list[str]:
    notes = ["IQM is the interquartile mean over seeds of each finished run's last eval/return."]
    if any(1 < len(row.seeds) < _FEW_SEEDS for row in rows):
        notes.append(f"With under {_FEW_SEEDS} seeds, a bootstrap interval is too narrow.")
    if repeated := sum(row.repeated for row in rows):
        notes.append(f"Runs left out for a later one with the same config and seed: {repeated}.")
    return notes


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))
