"""Learning curves with bands, a panel per env."""

import math
import textwrap
from collections.abc import Sequence
from itertools import groupby

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from matplotlib.transforms import ScaledTranslation

from rlrun.reports.rows import Floats, Row, bootstrap_interval, interquartile_mean

_MOST_POINTS = 200
_DASHES = ("-", "--", ":", "-.")  # once the ten colours are used up


def draw(rows: Sequence[Row]) -> Figure:
    panels = {env: list(members) for env, members in groupby(rows, key=lambda row: row.env)}
    columns = len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3
    lines = math.ceil(len(panels) / columns)
    legend = max(sum(_legend(row).count("\n") + 1 for row in part) for part in panels.values())
    figure = Figure(figsize=(6.4 * columns, (4.0 + 0.2 * legend) * lines), layout="constrained")
    # A label has one look in every panel.
    styles = {label: i for i, label in enumerate(dict.fromkeys(row.label for row in rows))}
    for index, (env, members) in enumerate(panels.items(), start=1):
        _panel(figure.add_subplot(lines, columns, index), env, members, styles)
    return figure


def align(row: Row) -> tuple[Floats, Floats]:
    """Common steps [S], and each seed's return there [S, seeds].

    A seed that ended early keeps its last value: to drop it would bend the curve towards those
    that were slowest to reach `stop_at_return`.
    """
    curves = [np.array(seed.curve, dtype=np.float64).T for seed in row.seeds if seed.curve]
    steps = np.unique(np.concatenate([curve[0] for curve in curves]))
    steps = steps[steps >= max(curve[0, 0] for curve in curves)]
    if len(steps) > _MOST_POINTS:
        steps = np.linspace(steps[0], steps[-1], _MOST_POINTS)
    return steps, np.stack([np.interp(steps, *curve) for curve in curves], axis=-1)


def _panel(axes: Axes, env: str, rows: list[Row], styles: dict[str, int]) -> None:
    for row in rows:
        dashes, colour = divmod(styles[row.label], 10)
        steps = returns = np.empty((0, 1))  # a group with no curve is still in the legend
        if any(seed.curve for seed in row.seeds):
            steps, returns = align(row)
        axes.plot(
            steps,
            interquartile_mean(returns) if len(steps) else returns,
            color=f"C{colour}",
            linestyle=_DASHES[dashes % len(_DASHES)],
            marker="o" if len(steps) == 1 else "",
        )
        if returns.shape[1] > 1:
            low, high = bootstrap_interval(returns, resamples=499)
            axes.fill_between(steps, low, high, color=f"C{colour}", alpha=0.2, linewidth=0)
    axes.set_title(textwrap.fill(env, 55), parse_math=False)
    axes.set(xlabel="env steps", ylabel="episode return (IQM, 95% interval)")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    legend = axes.legend(
        axes.get_lines(),
        [_legend(row) for row in rows],
        loc="upper left",
        borderaxespad=0,
        frameon=False,
        fontsize="small",
    )
    # Under the axis label, whatever the panel's height.
    below = ScaledTranslation(0, -0.5, axes.figure.dpi_scale_trans)
    legend.set_bbox_to_anchor((0, 0), transform=axes.transAxes + below)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _legend(row: Row) -> str:
    counts = [f"{len(row.seeds)} seed{'' if len(row.seeds) == 1 else 's'}"]
    counts += [f"{row.failed} failed"] if row.failed else []
    counts += [f"{row.unfinished} unfinished"] if row.unfinished else []
    return textwrap.fill(f"{row.label} ({', '.join(counts)})", 75)
