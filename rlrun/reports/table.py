"""A report's tables as text, and their forms for the terminal and for Markdown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from rlrun.reports.across_envs import MOST_COMPARED, AcrossEnvs
from rlrun.reports.figure import MOST_ENVS, MOST_SETTINGS
from rlrun.reports.rows import Row
from rlrun.reports.statistics import FEW_SEEDS, Interval


@dataclass(frozen=True)
class Table:
    headings: tuple[str, ...]
    text_columns: int  # the first ones; the others hold short cells, set to the right
    lines: list[tuple[str, ...]]
    caption: str


def tables(
    rows: Sequence[Row], across: AcrossEnvs | None, metric: str, *, readable: bool
) -> list[Table]:
    """Settings go by their labels, which can be typed, or by their `readable` names."""
    called = "name" if readable else "label"
    headings: tuple[str, ...]
    headings = ("env", "group", "seeds", "failed", "unfinished", "IQM", "95% interval", "median")
    lines = [(row.env, getattr(row, called), *_cells(row)) for row in rows]
    made = [Table(headings, 2, lines, _caption(rows, metric))]
    if across:
        lines = [
            (getattr(one, called), str(one.fewest_seeds), *_rounded(one.iqm, one.interval))
            for one in across.aggregates
        ]
        headings = ("across envs", "seeds per env", "normalised IQM", "95% interval")
        made.append(Table(headings, 1, lines, _across_caption(across)))
    if across and across.comparisons:
        lines = [
            (
                *(getattr(one, called) for one in (pair.ours, pair.theirs)),
                *_rounded(pair.probability, pair.interval),
                pair.verdict,
            )
            for pair in across.comparisons
        ]
        caption = "The probability that a run of X scores higher than one of Y on a random env."
        if len(across.aggregates) > MOST_COMPARED:
            caption += f" Only the {MOST_COMPARED} best settings are compared."
        made.append(Table(("X", "Y", "P(X > Y)", "95% interval", "X is"), 2, lines, caption))
    return made


def print_tables(tables: Sequence[Table]) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # a line per row, for grep
    by_env, *others = tables
    for env, lines in groupby(by_env.lines, key=lambda line: line[0]):  # to fit a terminal
        _print(console, Table((env, *by_env.headings[2:]), 1, [line[1:] for line in lines], ""))
    console.print(Text(f"\n{by_env.caption}", style="dim"))
    for table in others:
        _print(console, table)
        console.print(Text(f"\n{table.caption}", style="dim"))


def write_markdown(tables: Sequence[Table], title: str, figure: Path, path: Path) -> None:
    paragraphs = [f"# {_escape(title)}"]
    for table in tables:
        rules = ["---" if i < table.text_columns else "---:" for i in range(len(table.headings))]
        lines = [map(_escape, table.headings), rules, *(map(_escape, x) for x in table.lines)]
        paragraphs.append("\n".join(f"| {' | '.join(cells)} |" for cells in lines))
        paragraphs.append(_escape(table.caption))
    paragraphs.append(f"![Learning curves]({figure.name})")
    path.write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")


def _print(console: Console, table: Table) -> None:
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, heading in enumerate(table.headings):
        if index < table.text_columns:
            shown.add_column(Text(heading), overflow="fold")
        else:
            shown.add_column(heading, justify="right", no_wrap=True)
    for line in table.lines:
        cells = zip(table.headings, line, strict=True)
        shown.add_row(
            *(Text(x, "bold red" if h == "failed" and x != "0" else "") for h, x in cells)
        )
    console.print()
    console.print(shown)


def _cells(row: Row) -> list[str]:
    interval = " to ".join(map(_number, row.interval)) if row.interval else "-"
    counts = map(str, (len(row.seeds), row.failed, row.unfinished))
    return [*counts, _number(row.iqm), interval, _number(row.median)]


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if 100 <= abs(value) < 1e9 else f"{value:.4g}"


def _rounded(value: float, interval: Interval | None) -> tuple[str, str]:
    return f"{value:.3f}", f"{interval[0]:.3f} to {interval[1]:.3f}" if interval else "-"


def _caption(rows: Sequence[Row], metric: str) -> str:
    notes = [f"IQM is the interquartile mean over seeds of each finished run's last {metric}."]
    if any(0 < len(row.seeds) < FEW_SEEDS for row in rows):
        notes.append(
            f"With under {FEW_SEEDS} seeds, a bootstrap interval is too narrow: those are too few "
            "seeds to tell groups apart."
        )
    if repeated := sum(row.repeated for row in rows):
        notes.append(f"Runs left out for a later one with the same config and seed: {repeated}.")
    if unmeasured := sum(row.unmeasured for row in rows):
        notes.append(f"Finished runs left out, since they never logged it: {unmeasured}.")
    if len({row.label for row in rows}) > MOST_SETTINGS:
        notes.append(f"The figure shows only the {MOST_SETTINGS} groups with the highest IQM.")
    if len({row.env for row in rows}) > MOST_ENVS:
        notes.append(f"The figure shows only the first {MOST_ENVS} envs.")
    return " ".join(notes)


def _across_caption(across: AcrossEnvs) -> str:
    ends = "the given reference scores" if across.has_references else "its worst and best run here"
    caption = (
        f"The IQM over all runs on {len(across.scales)} envs, with a stratified bootstrap "
        f"interval. On each env, 0 and 1 are {ends}."
    )
    if across.left_out:
        more = len(across.left_out) - 10
        listed = "; ".join(across.left_out[:10]) + (f"; and {more} more" if more > 0 else "")
        caption += f" Left out for want of results: {listed}."
    return caption


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", text)
