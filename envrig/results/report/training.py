"""The page's part on `envrig train`."""

from itertools import groupby
from typing import NamedTuple

from duckdb import DuckDBPyConnection
from markupsafe import Markup

from envrig.method.stats import Estimate
from envrig.results.report.plots import training_plot
from envrig.results.store.query import fetch_rows, has_table
from envrig.results.summary import lead_of_training


class Curves(NamedTuple):
    title: str
    lead: str
    plot: Markup


def training_curves(store: DuckDBPyConnection) -> list[Curves]:
    """One for each training and split."""
    query = "FROM training_curves ORDER BY name, split, step, arm"
    rows, found = fetch_rows(store, query) if has_table(store, "training_curves") else [], []
    for (name, policy, split), group in groupby(rows, lambda row: (row["name"], row["policy"], row["split"])):
        points = list(group)
        leads = [
            lead_of_training(split, Estimate(row["success"], row["low"], row["high"]), row["seeds"])
            for row in points
            if row["versus"] and row["step"] == points[-1]["step"]
        ]
        if store.execute("FROM runs WHERE verifier_version <> ?", [points[0]["verifier_version"]]).fetchall():
            leads.append("It was trained on another version of the environment than the run's.")
        plot = training_plot([row for row in points if not row["versus"]])
        found.append(Curves(f"{name}: {policy}", " ".join(leads), plot))
    return found
