"""What all plots share: one style, and SVG that is fit to stand inside a page."""

import io
import re
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from markupsafe import Markup, escape
from matplotlib import style
from matplotlib.figure import Figure

from envrig.utils.identity import digest
from envrig.utils.texts import printable

INK, MUTED, FAINT = "#1d2733", "#5b6776", "#e2e6eb"
BLUE, RED, GREY = "#2160b8", "#b8432f", "#8791a0"
PALETTE = (BLUE, "#c9701a", "#2b8a6e", "#9a4fa8", RED, "#2a8fb0", "#857a1c", "#c2528a")
WIDTH = 4.8  # inches: text of 10.5 points is still readable when a narrow screen shrinks the plot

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


def label(text: str, most: int) -> str:
    return textwrap.shorten(printable(text), most, placeholder="…").removeprefix("…") or printable(text)[:most]


def inline(figure: Figure, description: str) -> Markup:
    file = io.StringIO()
    figure.savefig(file, format="svg", transparent=True, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # Matplotlib has escaped the texts, so these match its own tags alone.
    svg = file.getvalue().partition("<svg")[2]
    svg = re.sub(r'<g id="[\w.]+"', "<g", svg)
    svg = re.sub(r'(<a [^>]*) target="_blank"', r"\1", svg)
    return Markup(f'<svg role="figure" aria-label="{escape(description)}"{svg}')
