"""A diagnosis for a terminal, or as JSON."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass

from envrig.logs.diagnosis.search import Evidence
from envrig.logs.diagnosis.tool_use import ToolUse
from envrig.logs.diagnosis.wrong_calls import WrongCall
from envrig.results.tables import as_text

_TOOLS_SHOWN = 10


@dataclass(frozen=True)
class Example:
    episode_id: str
    task_id: str
    steps: list[int]


@dataclass(frozen=True)
class SavedGuard:
    file: str
    edited: bool
    losses: int
    losses_caught: int
    wins: int
    wins_disturbed: int


@dataclass(frozen=True)
class Ranked:
    """`ratio` is None where no win shows the flaw. `flaw` is what the shares count."""

    cluster_id: str
    name: str
    description: str
    size: int
    flaw: str | None
    evidence: Evidence
    share_of_losses: float | None
    share_of_wins: float | None
    ratio: float | None
    examples: list[Example]
    guard: SavedGuard | None
    fault: str


@dataclass(frozen=True)
class Summary:
    """`judged` of the verdicts are a model's. `tools` covers the episodes without one."""

    stage: str
    designer: str
    losses: int
    wins: int
    unknown: int
    errors: int
    clusters: list[Ranked]
    skills: list[str]
    first_wrong_calls: list[WrongCall]
    tools: list[ToolUse]
    judged: int

    def lines(self) -> Iterator[str]:
        source = "imported" if self.stage == "import" else self.stage
        yield f"Of the {source} episodes, {self.losses:,} failed and {self.wins:,} succeeded."
        if self.judged:
            yield f"{self.judged:,} of these verdicts are model-labelled, and hold for this diagnosis alone."
        if self.unknown or self.errors:
            yield f"Left out: {self.unknown:,} without a verdict, and {self.errors:,} that ended in an error."
        if self.unknown:
            yield "Supply verdicts with `envrig import --verdicts FILE.csv`, or have a model give them with --judge."
        if self.first_wrong_calls:
            yield f"{len(self.first_wrong_calls):,} of the losses have a first wrong or missing call. --json lists all."
        if self.clusters and all(each.evidence == "weak" for each in self.clusters):
            yield "\nNo flaw stands out from chance. These may be worth a look:"
        for rank, cluster in enumerate(self.clusters, 1):
            yield f"\n{rank}. {cluster.name}: {cluster.size:,} failure{'s' * (cluster.size > 1)}"
            yield from (f"   {line}" for line in self._about(cluster))
        if self.clusters and not any(each.guard for each in self.clusters):
            yield "\nNo guard was written: no ready Contract prevents these flaws and leaves the wins alone."
        if self.tools:
            yield "\nThe calls in the episodes without a verdict. A repeat gets the same answer as the time before."
            rows = [[f"{value:.60}" for value in map(str, astuple(use))] for use in self.tools[:_TOOLS_SHOWN]]
            yield as_text(["tool", "calls", "errors", "repeats", "most repeats in"], rows)
        if self.skills:
            yield f"\nSkills mined: {len(self.skills)}. `envrig export skills DIR --arm logs` writes them."

    def _about(self, cluster: Ranked) -> Iterator[str]:
        if about := cluster.description.removeprefix(f"The agent {cluster.name}.").strip():
            yield about
        if cluster.share_of_losses is not None:
            wins = "" if cluster.share_of_wins is None else f" and {cluster.share_of_wins:.1%} of wins"
            often = f": {cluster.ratio:.1f} times as often" if cluster.ratio else ""
            yield f"Seen in {cluster.share_of_losses:.1%} of losses{wins}{often}."
        elif self.designer == "offline":
            yield "They share no flaw that can be counted. To have a model read them, add `-S designer.kind=llm`."
        elif cluster.fault == "agent":
            yield "Not compared with wins, since no flaw that can be counted fits these losses."
        for each in cluster.examples:
            steps = f", step{'s' * (len(each.steps) > 1)} {', '.join(map(str, each.steps))}" if each.steps else ""
            yield f"Episode {each.episode_id} (task {each.task_id:.60}){steps}"
            wrong = next((call for call in self.first_wrong_calls if call.episode_id == each.episode_id), None)
            if wrong and (cluster.evidence == "grader" or (self.designer == "offline" and not each.steps)):
                yield f"  First wrong: {wrong}."
        if guard := cluster.guard:
            sampled = "a sample of " * (guard.losses + guard.wins < self.losses + self.wins)
            harm = f"disturbs {guard.wins_disturbed} of {guard.wins} wins" if guard.wins else "has met no win yet"
            yield (
                f"Guard, replayed over {sampled}the logs: catches {guard.losses_caught} of {guard.losses} losses, "
                f"and {harm}."
            )
            yield (
                f"  {guard.file}" + " (has your edits, and was left alone: the figures are not for them)" * guard.edited
            )
