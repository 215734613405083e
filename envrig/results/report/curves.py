"""Success against something that grows, as a file of its own."""

import io
from collections.abc import Mapping
from pathlib import Path

import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from envrig.params.arms import BUILT_IN, Arm
from envrig.results.report.drawing import WIDTH, label, styled
from envrig.results.report.plots import arm_colours
from envrig.utils.outputs import write_output


def save_curves(
    points: pl.DataFrame,
    against: Mapping[str, str],
    file: Path,
    logarithmic: bool = False,
    arms: Mapping[str, Arm] = BUILT_IN,
) -> None:
    """A row of plots per split. `points` has split, arm, success, low, high, and the columns that `against` labels."""
    splits, names = (points[column].unique(maintain_order=True).to_list() for column in ("split", "arm"))
    colours = arm_colours(names)
    with styled(file.name):
        figure = Figure((WIDTH * len(against), 0.5 + 2.9 * len(splits)))
        grid = figure.subplots(len(splits), len(against), squeeze=False, sharey=True)
        for split, row in zip(splits, grid, strict=True):
            for (column, title), axes in zip(against.items(), row, strict=True):
                for arm in names:
                    curve = points.filter(split=split, arm=arm).sort(column)
                    xs, ys, low, high = (
                        curve[each].cast(float).to_numpy() for each in (column, "success", "low", "high")
                    )
                    if arm in arms and arms[arm].bank is None and len(ys):  # it learns nothing, and so is a level
                        axes.axhline(ys[0], color=colours[arm], linestyle="--", label=arm)
                    else:
                        axes.plot(xs, ys, "o-", color=colours[arm], markersize=4, label=arm)
                        axes.fill_between(xs, low, high, color=colours[arm], alpha=0.13, linewidth=0)
                if logarithmic:
                    axes.set_xscale("log")
                    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
                    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
                    axes.xaxis.set_minor_formatter(NullFormatter())
                axes.set(xlabel=title, ylim=(-0.04, 1.04))
                axes.yaxis.set_major_formatter(PercentFormatter(1))
                axes.grid(axis="y")
            row[0].set_ylabel(f"success on {label(split, 24)}")
        figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside upper center", ncols=3 * len(against))
        figure.savefig(
            svg := io.StringIO(), format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
        )
    write_output(file, svg.getvalue())
