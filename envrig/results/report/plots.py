"""Rates as SVG plots, in one style. Nothing here computes a rate."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

import polars as pl
from markupsafe import Markup, escape
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter

from envrig.params.arms import BUILT_IN, CONTROL, NO_SKILLS, RESHAPED, Arm
from envrig.results.store.query import Row
from envrig.results.summary import Figures, arms_in, last_round, success_rates
from envrig.utils.identity import digest
from envrig.utils.outputs import write_output
from envrig.utils.texts import printable

INK, MUTED, FAINT = "#1d2733", "#5b6776", "#e2e6eb"
BLUE, RED, GREY = "#2160b8", "#b8432f", "#8791a0"
PALETTE = (BLUE, "#c9701a", "#2b8a6e", "#9a4fa8", RED, "#2a8fb0", "#857a1c", "#c2528a")
WIDTH = 4.8  # inches: text of 10.5 points is still readable when a narrow screen shrinks the plot

_ARM_COLOURS = {NO_SKILLS: GREY, CONTROL: PALETTE[1], RESHAPED: BLUE}
_ARM_ROLES = {NO_SKILLS: "no skills", CONTROL: "control", RESHAPED: "wrapped"}
_PAGE_COLOURS = {INK: "ink", MUTED: "muted", FAINT: "line", BLUE: "blue"}  # these follow the page into dark mode
_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 10.5,
    "font.sans-serif": ["DejaVu Sans"],
    "figure.constrained_layout.use": True,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.solid_capstyle": "butt",  # or an interval would look wider than it is
    "legend.frameon": False,
} | {f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")}


@contextmanager
def styled(*identity: object) -> Iterator[None]:
    """Whatever the user's matplotlibrc says. `identity` makes the ids in a plot repeatable, and its own."""
    with style.context(["default", _STYLE | {"svg.hashsalt": digest(identity)}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
        yield


def _label(text: str, max_chars: int) -> str:
    text = printable(text)
    return textwrap.shorten(text, max_chars, placeholder="…").removeprefix("…") or text[:max_chars]


def arm_label(figures: Figures, arm: str) -> str:
    """With the word that the page's sentences have for it."""
    is_of_a_run = all(name in figures.arms for name in _ARM_ROLES)
    return f"{arm} ({_ARM_ROLES[arm]})" if is_of_a_run and arm in _ARM_ROLES else arm


def _svg(figure: Figure, transparent: bool) -> str:
    file, no_metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(file, format="svg", transparent=transparent, metadata=no_metadata)
    return file.getvalue()


def inline(figure: Figure, description: str) -> Markup:
    """SVG that is fit to stand inside a page."""
    # Matplotlib has escaped the texts, so these match its own tags alone.
    svg = _svg(figure, transparent=True).partition("<svg")[2]
    svg = re.sub(r'<g id="[\w.]+"', "<g", svg)
    svg = re.sub(r'(<a [^>]*) target="_blank"', r"\1", svg)
    for colour, name in _PAGE_COLOURS.items():
        svg = re.sub(rf"(<[^<>]*?(?:fill|stroke): ){colour}", rf"\1var(--{name})", svg)
    return Markup(f'<svg role="figure" aria-label="{escape(description)}"{svg}')


def _arm_colours(arms: Sequence[str]) -> dict[str, str]:
    others = [arm for arm in arms if arm not in _ARM_COLOURS]
    return _ARM_COLOURS | {arm: PALETTE[2 + at % (len(PALETTE) - 2)] for at, arm in enumerate(others)}


def success_plot(figures: Figures, split: str) -> Markup:
    rates = success_rates(figures, split)
    colours = _arm_colours(arms_in(figures))
    with styled("success", split):
        figure = Figure((WIDTH, 0.6 + 0.46 * len(rates)))
        axes = figure.subplots()
        for y, (arm, rate) in enumerate(rates.items()):
            if rate.low is not None and rate.high is not None:
                axes.plot([rate.low, rate.high], [y, y], color=colours[arm], linewidth=3, alpha=0.45)
            axes.plot(rate.value, y, "o", color=colours[arm], markersize=8)
            axes.annotate(f"{rate.value:.1%}", (rate.value, y), (0, 7), textcoords="offset points", ha="center")
        axes.set_yticks(range(len(rates)), [_label(arm_label(figures, arm), 20) for arm in rates])
        any_interval = any(rate.low is not None for rate in rates.values())
        about = "success, with 95% intervals" if any_interval else "success; too few tasks for intervals"
        axes.set(xlim=(-0.04, 1.04), ylim=(len(rates) - 0.6, -0.7), xlabel=about)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="x")
        return inline(figure, f"Success of each arm on {split}")


def rounds_plot(rounds: dict[int, Figures], split: str) -> Markup:
    arms = list(dict.fromkeys(arm for figures in (last_round(rounds), *rounds.values()) for arm in arms_in(figures)))
    colours = _arm_colours(arms)
    with styled("rounds", split):
        figure = Figure((WIDTH, 3.1))
        axes = figure.subplots()
        for at, arm in enumerate(arms):
            rates = {n: rate for n, figures in rounds.items() if (rate := figures.get((split, arm, None, "success")))}
            label = _label(arm_label(last_round(rounds), arm), 20)
            xs = [number + 0.06 * (at - (len(arms) - 1) / 2) for number in rates]  # so that intervals do not overlap
            axes.plot(xs, [rate.value for rate in rates.values()], "o-", color=colours[arm], label=label)
            for x, rate in zip(xs, rates.values(), strict=True):
                if rate.low is not None and rate.high is not None:
                    axes.plot([x, x], [rate.low, rate.high], color=colours[arm], linewidth=2, alpha=0.45)
        axes.set(ylim=(-0.04, 1.04), xlabel="round")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y")
        figure.legend(loc="outside upper center", ncols=2)
        return inline(figure, f"Success by round on {split}")


def shares_plot(clusters: Sequence[Row]) -> Markup:
    """How common each cluster's behaviour is in losses, and in wins."""
    names = [textwrap.wrap(_label(f"{each['number']}. {each['name']}".replace("`", ""), 140), 54) for each in clusters]
    # In lines of text: a name, two bars and a gap.
    tops = [bottom - 2.4 for bottom in accumulate(len(lines) + 2.4 for lines in names)]
    with styled("shares"):
        figure = Figure((WIDTH, 0.45 + 0.19 * (tops[-1] + 2)))
        axes = figure.subplots()
        for column, name, colour, shift in (("share_of_losses", "losses", RED, 0), ("share_of_wins", "wins", GREY, 1)):
            shares = {y + 0.5 + 0.85 * shift: each[column] for y, each in zip(tops, clusters, strict=True)}
            if shares := {y: share for y, share in shares.items() if share is not None}:
                bars = axes.barh(list(shares), list(shares.values()), 0.68, color=colour, label=f"share of {name}")
                axes.bar_label(bars, fmt="{:.0%}", padding=4, fontsize=9, color=MUTED)
        for y, lines in zip(tops, names, strict=True):
            axes.text(0, y, "\n".join(lines), va="bottom", in_layout=False)
        axes.set(xlim=(0, 1.12 * axes.get_xlim()[1]), ylim=(tops[-1] + 2, 0), xticks=[], yticks=[])
        figure.legend(loc="outside lower left", ncols=2, handlelength=1)
        return inline(figure, "How often each flaw occurs in losses and in wins")


def save_curves(
    points: pl.DataFrame,
    against: Mapping[str, str],
    file: Path,
    logarithmic: bool = False,
    arms: Mapping[str, Arm] = BUILT_IN,
) -> None:
    """A row of plots per split. `points` has split, arm, success, low, high, and the columns that `against` labels."""
    with styled(file.name):
        write_output(file, _svg(_curves(points, against, logarithmic, arms), transparent=False))


def training_plot(points: Sequence[Row]) -> Markup:
    name, split = points[0]["name"], points[0]["split"]
    with styled("training", name, split):
        figure = _curves(pl.DataFrame(points, infer_schema_length=None), {"rollouts": "rollouts per seed"})
        return inline(figure, f"Success on {split} during training")


def _curves(
    points: pl.DataFrame, against: Mapping[str, str], logarithmic: bool = False, arms: Mapping[str, Arm] = BUILT_IN
) -> Figure:
    splits, names = (points[column].unique(maintain_order=True).to_list() for column in ("split", "arm"))
    colours = _arm_colours(names)
    figure = Figure((WIDTH * len(against), 0.5 + 2.9 * len(splits)))
    grid = figure.subplots(len(splits), len(against), squeeze=False, sharey=True)
    for split, row in zip(splits, grid, strict=True):
        for (column, title), axes in zip(against.items(), row, strict=True):
            for arm in names:
                curve = points.filter(split=split, arm=arm).sort(column)
                xs, ys, low, high = (curve[each].cast(float).to_numpy() for each in (column, "success", "low", "high"))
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
        row[0].set_ylabel(f"success on {_label(split, 24)}")
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside upper center", ncols=3 * len(against))
    return figure
