"""Clusters as discs: as large as their share of the failures, and near those that are described in like words."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from numpy.typing import NDArray

from envrig.results.report.plots import PALETTE, WIDTH, inline, styled
from envrig.results.store.query import Row

Points = NDArray[np.float64]
_SMALLEST_RADIUS, _GAP = 0.2, 0.08  # the largest disc has radius 1
_MAX_PUSHES = 300


def colour_of(cluster: Row) -> str:
    return PALETTE[(int(cluster["number"]) - 1) % len(PALETTE)]


def cluster_map(clusters: Sequence[Row], address: Callable[[str], str]) -> Markup:
    sizes = np.array([max(cluster["size"], 1) for cluster in clusters])
    radii = np.maximum(np.sqrt(sizes / sizes.max()), _SMALLEST_RADIUS)
    centres = push_apart(_by_wording([f"{each['name']} {each['description']}" for each in clusters]), radii)
    low, high = (centres - radii[:, None]).min(axis=0) - _GAP, (centres + radii[:, None]).max(axis=0) + _GAP
    with styled("map", clusters[0]["cluster_id"]):
        figure = Figure((WIDTH, float(np.clip(WIDTH * (high - low)[1] / (high - low)[0], 1.5, 3.2))))
        axes = figure.subplots()
        for cluster, (x, y), radius in zip(clusters, centres, radii, strict=True):
            colour, url = colour_of(cluster), address(cluster["cluster_id"])
            axes.add_patch(Circle((x, y), radius, facecolor=(colour, 0.16), edgecolor=colour, url=url))
            axes.text(x, y, str(cluster["number"]), ha="center", va="center_baseline", weight="bold", color=colour)
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal", xticks=[], yticks=[])
        return inline(figure, "A map of the failure clusters")


def _by_wording(texts: Sequence[str]) -> Points:
    """The two principal components of the words that each text has."""
    bags = [set(re.findall(r"\w+", text.lower())) | {""} for text in texts]
    words = sorted(set().union(*bags))
    vectors = np.array([[word in bag for word in words] for bag in bags], dtype=float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    directions, lengths, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    points = np.zeros((len(texts), 2))
    points[:, : len(lengths)] = (directions * lengths)[:, :2].round(4)
    points[:, points[0] > 0] *= -1  # a component's sign is arbitrary
    return 2 * points


def push_apart(centres: Points, radii: Points) -> Points:
    """Push discs off each other. The small spiral separates those that start at one point."""
    turns = np.arange(len(radii))
    centres = centres + 0.01 * np.sqrt(turns)[:, None] * np.column_stack([np.cos(2.4 * turns), np.sin(2.4 * turns)])
    for _ in range(_MAX_PUSHES):
        between = centres[:, None] - centres[None]
        distances = np.linalg.norm(between, axis=2) + np.diag(np.full(len(radii), np.inf))
        overlaps = np.maximum(radii[:, None] + radii[None] + _GAP - distances, 0)
        if overlaps.max() < _GAP / 4:
            break
        centres = centres + (between * (overlaps / np.maximum(distances, 1e-9) / 2)[..., None]).sum(axis=1)
    return np.asarray(centres.round(3), dtype=np.float64)
