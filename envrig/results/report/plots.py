"""Rates as plots. Nothing here computes one."""

import textwrap
from collections.abc import Sequence
from itertools import accumulate

from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from envrig.params.arms import CONTROL, NO_SKILLS, RESHAPED
from envrig.results.report.drawing import BLUE, GREY, MUTED, PALETTE, RED, WIDTH, inline, label, styled
from envrig.results.report.selection import Row
from envrig.results.summary import Figures, arms_in, last_round

_COLOURS = {NO_SKILLS: GREY, CONTROL: PALETTE[1], RESHAPED: BLUE}


def arm_colours(arms: Sequence[str]) -> dict[str, str]:
    others = [arm for arm in arms if arm not in _COLOURS]
    return _COLOURS | {arm: PALETTE[2 + at % (len(PALETTE) - 2)] for at, arm in enumerate(others)}


def success_plot(figures: Figures, split: str) -> Markup:
    rates = {arm: rate for arm in arms_in(figures) if (rate := figures.get((split, arm, None, "success")))}
    colours = arm_colours(arms_in(figures))
    with styled("success", split):
        figure = Figure((WIDTH, 0.6 + 0.46 * len(rates)))
        axes = figure.subplots()
        for y, (arm, rate) in enumerate(rates.items()):
            if rate.low is not None and rate.high is not None:
                axes.plot([rate.low, rate.high], [y, y], color=colours[arm], linewidth=3, alpha=0.45)
            axes.plot(rate.value, y, "o", color=colours[arm], markersize=8)
            axes.annotate(f"{rate.value:.1%}", (rate.value, y), (0, 7), textcoords="offset points", ha="center")
        axes.set_yticks(range(len(rates)), [label(arm, 20) for arm in rates])
        any_interval = any(rate.low is not None for rate in rates.values())
        about = "success, with 95% intervals" if any_interval else "success; too few tasks for intervals"
        axes.set(xlim=(-0.04, 1.04), ylim=(len(rates) - 0.6, -0.7), xlabel=about)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="x")
        return inline(figure, f"Success of each arm on {split}")


def rounds_plot(rounds: dict[int, Figures], split: str) -> Markup:
    arms = list(dict.fromkeys(arm for figures in (last_round(rounds), *rounds.values()) for arm in arms_in(figures)))
    colours = arm_colours(arms)
    with styled("rounds", split):
        figure = Figure((WIDTH, 3.1))
        axes = figure.subplots()
        for at, arm in enumerate(arms):
            rates = {n: rate for n, figures in rounds.items() if (rate := figures.get((split, arm, None, "success")))}
            xs = [number + 0.06 * (at - (len(arms) - 1) / 2) for number in rates]  # so that intervals do not overlap
            axes.plot(xs, [rate.value for rate in rates.values()], "o-", color=colours[arm], label=label(arm, 20))
            for x, rate in zip(xs, rates.values(), strict=True):
                if rate.low is not None and rate.high is not None:
                    axes.plot([x, x], [rate.low, rate.high], color=colours[arm], linewidth=2, alpha=0.45)
        axes.set(ylim=(-0.04, 1.04), xlabel="round")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y")
        figure.legend(loc="outside upper center", ncols=3)
        return inline(figure, f"Success by round on {split}")


def shares_plot(clusters: Sequence[Row]) -> Markup:
    """How common each cluster's behaviour is in losses, and in wins."""
    names = [textwrap.wrap(label(f"{each['number']}. {each['name']}".replace("`", ""), 140), 54) for each in clusters]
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
