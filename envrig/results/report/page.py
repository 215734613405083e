"""The store as one HTML file that needs nothing else."""

import base64
import hashlib
import json
import re
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from duckdb import DuckDBPyConnection
from markupsafe import Markup, escape

from envrig.core import Action, Contract
from envrig.params.arms import CONTROL, RESHAPED
from envrig.results import summary
from envrig.results.report import plots
from envrig.results.report.cluster_map import cluster_map, colour_of
from envrig.results.report.differences import Difference, read_differences
from envrig.results.report.overview import Lead, subject, verdict
from envrig.results.report.selection import SAMPLE_SEED, select
from envrig.results.report.tables import page_tables
from envrig.results.report.training import training_curves
from envrig.results.report.trajectories import clipped, read_episodes
from envrig.results.scores import Scores, scores_grid
from envrig.results.store.query import Row, fetch_rows, open_store
from envrig.results.store.results import EVALUATED, UNFINISHED, is_scripted, stored_params
from envrig.utils.errors import EnvrigError
from envrig.utils.masking import masked
from envrig.utils.outputs import write_output
from envrig.utils.textfiles import plain_text

_MAX_PLOTTED = 8


def export_report(store_path: Path, path: Path, lead: Lead | None = None) -> None:
    if path.resolve() == store_path.resolve():
        raise EnvrigError(f"the report would overwrite the store {store_path}. Name another file with --output.")
    write_output(path, _page(store_path, lead))


def write_report(store_path: Path, path: Path) -> None:
    """For the pipeline's own report, which DVC tracks, and which is always replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(masked(_page(store_path)), encoding="utf-8", newline="\n")


def _page(store_path: Path, lead: Lead | None = None) -> str:
    with open_store(store_path) as store:
        params, content = stored_params(store), _results(store)
        content |= _evidence(store, content["differences"])
    if not lead and EVALUATED in params:
        scores = Scores.read(store_path, params[EVALUATED][0])
        lead = Lead([f"{scores.name} wins {scores.pass_k[1]:.1%} of its rollouts."], scores_grid([scores]))
    content |= {"lead": lead, "unfinished": params.get(UNFINISHED)}
    assets = files("envrig.results.report") / "assets"
    style, script = ((assets / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = _jinja().get_template("page.html.jinja")
    return page.render(content, style=Markup(style), script=Markup(script), script_digest=script_digest)


def _results(store: DuckDBPyConnection) -> dict[str, Any]:
    rounds = summary.figures_by_round(store)
    figures = summary.last_round(rounds)
    splits = summary.splits_in(figures)
    return {
        "summary": summary,
        "verdicts": {split: verdict(figures, split) for split in splits},
        "subject": subject(store, rounds),
        "differences": read_differences(store, figures),
        "rounds": rounds,
        "figures": figures,
        "scripted": is_scripted(store),
        "caveats": summary.caveats(store),
        "success_plots": {split: plots.success_plot(figures, split) for split in splits},
        "rounds_plots": {split: plots.rounds_plot(rounds, split) for split in splits if len(rounds) > 1},
        "trainings": training_curves(store),
        **page_tables(store, rounds),
        "runs": fetch_rows(store, "SELECT params->>'$.env.bridge' AS bridge, * EXCLUDE (params) FROM runs"),
    }


def _evidence(store: DuckDBPyConnection, differences: list[Difference]) -> dict[str, Any]:
    flips = (flip for each in differences for flip in each.listed)
    partings = [(key, flip.parts_at) for flip in flips if flip.parts_at is not None for key in flip.episodes]
    chosen = select(store, [key for key, _ in partings])
    episodes, limits = read_episodes(store, chosen.linked_episodes + chosen.drawn_episodes, partings)
    groups: dict[tuple[int | None, int | None], list[Row]] = {}
    for cluster in chosen.clusters.values():
        groups.setdefault((cluster["seed"], cluster["round"]), []).append(cluster)
    of_logs = [cluster for cluster in chosen.clusters.values() if cluster["seed"] is None]
    of_run = next((members for (seed, _), members in groups.items() if seed is not None), [])
    mapped = [members for members in (of_run, of_logs) if members]
    flaws = [cluster for cluster in of_logs if cluster["share_of_losses"] is not None][:_MAX_PLOTTED]
    return chosen._asdict() | {
        "episodes": episodes,
        "limits": limits,
        "sample_seed": SAMPLE_SEED,
        "maps": [(members, cluster_map(members, lambda key: f"#{_anchor('cluster', key)}")) for members in mapped],
        "unmapped": [cluster for cluster in chosen.clusters.values() if cluster not in of_run + of_logs],
        "of_logs": of_logs,
        "flaws": flaws,
        "shares_plot": plots.shares_plot(flaws) if flaws else None,
    }


def _jinja() -> jinja2.Environment:
    jinja = jinja2.Environment(
        loader=jinja2.PackageLoader("envrig.results.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_readable,
    )
    jinja.globals |= {
        "anchor": _anchor,
        "colour_of": colour_of,
        "RESHAPED": RESHAPED,
        "CONTROL": CONTROL,
        "arm_label": plots.arm_label,
    }
    jinja.filters |= {"clip": lambda text, size: clipped(text or "", size), "coded": _coded, "layers": _layers}
    return jinja


def _readable(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return plain_text(value)
    return "" if value is None else value


def _coded(text: str) -> Markup:
    """Escaped, with what stands in backticks as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(_readable(text)))))


def _anchor(kind: str, key: str) -> str:
    return f"{kind}-{quote(key, safe='')}"


def _layers(stored: str) -> list[tuple[str, str]]:
    """Each layer's name as `steps.changed_by` has it, and its code."""
    return [(f"{layer['kind']}:{at}", _code(layer)) for at, layer in enumerate(json.loads(stored or "[]"))]


def _code(layer: Row) -> str:
    if layer["kind"] == "stage":
        return "\n".join(str(Action(**action)) for action in layer["actions"])
    if layer["kind"] == "contract":
        ready = f"# The ready Contract {layer['use']}\n" if layer.get("use") else ""
        return ready + Contract(**layer).source.strip()
    return " of ".join(filter(None, (layer["task_id"], layer.get("env"))))
