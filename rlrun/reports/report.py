"""Comparing runs across seeds: a table and learning curves, printed and saved."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rlrun.core.errors import Refusal
from rlrun.reports.figure import draw
from rlrun.reports.groups import group_runs
from rlrun.reports.rows import Row, SeedResult, summarize
from rlrun.reports.table import print_table, write_csv, write_markdown
from rlrun.tracking.names import mlflow_key
from rlrun.tracking.queries import child_runs, experiment_runs
from rlrun.tracking.sweep import log_sweep_files

__all__ = ["Row", "SeedResult", "report", "report_sweep"]

log = logging.getLogger("rlrun")


def report(experiment: str = "rlrun") -> list[Row]:
    """Compare an experiment's runs, and save the result under outputs/reports/."""
    runs = experiment_runs(experiment)
    if not runs:
        raise Refusal(
            f"The experiment {experiment!r} has no runs of rlrun's. Train one, or name another."
        )
    rows = [summarize(group) for group in group_runs(runs)]
    name = mlflow_key(experiment.replace("/", "|"))  # one safe folder name, of its own
    _present(rows, experiment, Path("outputs/reports", name))
    return rows


def report_sweep(parent_id: str, folder: Path) -> list[Row]:
    """Compare a sweep's jobs, save the result in `folder` and log it to the parent run.

    The jobs are done by now, so a fault here is a warning and does not fail the sweep.
    """
    rows = []
    try:
        rows = [summarize(group) for group in group_runs(child_runs(parent_id))]
        if rows:
            log_sweep_files(parent_id, _present(rows, f"Sweep {parent_id}", folder))
    except Refusal as refusal:
        log.warning(f"The sweep's report is incomplete; `rlrun report` can make one. {refusal}")
    return rows


def _present(rows: Sequence[Row], title: str, folder: Path) -> list[Path]:
    print_table(rows)
    markdown, table, figure = (folder / f"report.{kind}" for kind in ("md", "csv", "png"))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        write_markdown(rows, title, figure, markdown)
        write_csv(rows, table)
        draw(rows).savefig(figure, dpi=120)
    except OSError as error:
        raise Refusal(
            f"The report cannot be saved in {folder}: {error.strerror}. Make that folder writable."
        ) from error
    print(f"Saved {markdown}, with {table.name} and {figure.name} beside it.")
    return [markdown, table, figure]
