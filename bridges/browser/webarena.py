"""The `webarena` bridge, on WebArena-Verified's tasks and grader."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field
from pydantic.dataclasses import dataclass

from envrig import Action, EnvrigError, Observation, Task, ToolError, Verdict, tool
from envrig.utils.errors import UnavailableError
from envrig.utils.identity import digest
from envrig.utils.textfiles import read_json

from .environment import BrowserEnvironment, Text
from .sidecar import PACKAGES
from .sites import Login, Sites

Status = Literal[
    "SUCCESS",
    "ACTION_NOT_ALLOWED_ERROR",
    "PERMISSION_DENIED_ERROR",
    "NOT_FOUND_ERROR",
    "DATA_VALIDATION_ERROR",
    "UNKNOWN_ERROR",
]


class _TaskId(BaseModel):
    task_id: int


class Record(BaseModel):
    task_id: int
    intent_template_id: int
    intent: str
    sites: list[str]
    start_urls: list[str] = Field(min_length=1)
    eval: list[dict[str, Any]] = Field(min_length=1)

    @property
    def expected_answer(self) -> dict[str, Any]:
        """Where the key allows several values, the first."""
        expected = self.eval[0]["expected"]
        items = expected.get("retrieved_data")
        chosen = items and [item[0] if isinstance(item, list) else item for item in items]
        return {"task_type": expected["task_type"].upper(), "status": expected["status"], "retrieved_data": chosen}


@dataclass(kw_only=True, eq=False)
class WebArena(BrowserEnvironment):
    """Tasks on web sites that the user runs.

    Attributes:
        sites: The address of each site that you run. Only their tasks are listed.
        data: A JSON list of objects with a `task_id`, to play those tasks alone.
        reset_command: Restores the sites that $SITES names. Without it, tasks that change a site are refused.
        login_state: A file of Playwright's, with the cookies of a login.
        other_hosts: Further hosts that the pages may load from.
    """

    sites: dict[str, str] = Field(default_factory=dict)
    data: str = ""
    reset_command: str = ""
    login_state: str = ""
    other_hosts: tuple[Annotated[str, Field(pattern=r"^[\w.*-]+$")], ...] = ()

    def __post_init__(self) -> None:
        self._sites = Sites(self.sites)
        super().__post_init__()
        self._sites.require_up(self.sites)
        self.one_at_a_time = bool(self.reset_command)
        self._dirty_sites = set(self.sites)  # nothing is known of what came before

    def tasks(self) -> list[Task]:
        shared = PACKAGES, self._sites.urls
        return [
            Task(key, self._sites.expand_urls(each.intent), "", digest(each, shared), str(each.intent_template_id))
            for key, each in self._records.items()
        ]

    def start(self, task: Task, seed: int) -> str:
        self._record = self._records[task.id]
        self._verdict: Verdict | None = None
        if self._record.expected_answer["task_type"] == "MUTATE" and not self.reset_command:
            raise EnvrigError("it changes a site, and no env.reset_command would undo that.")
        page = self._open_task()
        if self.reset_command and (lost := self._lost_logins()):
            self._dirty_sites |= set(lost)  # the command writes the logins anew
            page = self._open_task()
        self._require_logins()
        return f"{task.goal}\n\nEnd the task with the tool answer.\n\n{page}"

    @tool
    def goto(self, url: Text) -> Observation:
        """Open an address of one of the task's sites."""
        if not self._sites.has(url):
            raise ToolError(f"Only these sites can be opened: {', '.join(self._sites.urls.values())}.")
        return self._act("goto", url)

    @tool
    def go_back(self) -> Observation:
        """Return to the page before."""
        return self._act("go_back")

    @tool
    def switch_tab(self, number: Annotated[int, Field(ge=0, le=255)]) -> Observation:
        """Bring another tab to the front."""
        return self._act("tab_focus", number)

    @tool(ends=True)
    def answer(
        self,
        task_type: Literal["RETRIEVE", "MUTATE", "NAVIGATE"],
        status: Status = "SUCCESS",
        retrieved_data: list[str | int | float | bool | dict[str, Any] | None] | None = None,
    ) -> str:
        """End the task, and say how it went.

        Args:
            task_type: Whether the task was to find something out, to change something, or to open a page.
            status: SUCCESS, or why it cannot be done.
            retrieved_data: For RETRIEVE, what you found, with numbers as numbers.
        """
        if self._verdict:
            raise ToolError("The task has ended.")
        trace, self._seen["done"] = self._sidecar.call("browsing.finish"), True
        graded = self._grade({"task_type": task_type, "status": status, "retrieved_data": retrieved_data}, trace)
        # The grader also calls some wrong answers errors. It has broken only if it does so for the right one.
        if graded["error"] and self._grade(self._record.expected_answer, trace)["error"]:
            raise EnvrigError(f"WebArena's grader failed: {graded['error']}")
        self._verdict = Verdict(graded["score"] >= 1, graded["score"])
        return "Answered."

    def verdict(self) -> Verdict:
        verdict = self._verdict or Verdict.of(False)
        if not verdict.success:
            self._require_working_sites()
        return verdict

    def solution(self) -> list[Action] | None:
        return [Action("answer", self._record.expected_answer)] if len(self._record.eval) == 1 else None

    def _open_task(self) -> str:
        if self.reset_command and self._dirty_sites:
            self._sites.reset(self.reset_command, self._dirty_sites)
            self._dirty_sites = set()
        login_state = str(Path(self.login_state).expanduser().absolute()) if self.login_state else None
        urls = list(map(self._sites.expand_urls, self._record.start_urls))
        page = self._open(
            "browsing.open_site", [*self._sites.hosts, *self.other_hosts], urls=urls, login_state=login_state
        )
        self._logins = [Login.of(site, self._sites.urls[site], self._cookies_for) for site in self._record.sites]
        return page

    def _cookies_for(self, url: str) -> list[dict[str, Any]]:
        return list(self._sidecar.call("browsing.cookies", url=url))

    def _lost_logins(self) -> list[str]:
        return [login.site for login in self._logins if login and login.is_lost()]

    def _require_logins(self) -> None:
        if lost := self._lost_logins():
            given = f"the login in {self.login_state} is lost" if self.login_state else "there is no login"
            raise UnavailableError(
                f"{given} for {' and '.join(lost)}. Log in, and save the browser's storage state as env.login_state."
            )

    def _require_working_sites(self) -> None:
        """A site that went down, or that ended the login, is not the agent's failure."""
        self._sites.require_up(self._record.sites)
        if outage := next((f"{url} ({why})" for url, why in self._seen["outages"] if self._sites.has(url)), None):
            raise EnvrigError(f"a site was down during the episode: {outage}")
        if not self._seen["logged_out"]:
            self._require_logins()

    def _act(self, name: str, *arguments: object) -> Observation:
        self._dirty_sites |= set(self._record.sites)
        self._dirty_sites |= {
            site for site, url in self._sites.urls.items() if self._seen["state"]["url"].startswith(url)
        }
        return super()._act(name, *arguments)

    def _grade(self, answer: dict[str, Any], trace: str) -> dict[str, Any]:
        about = {"task_id": self._record.task_id, "sites": self._sites.urls}
        return dict(self._sidecar.call("arena.grade", answer=answer, trace=trace, **about))

    @cached_property
    def _records(self) -> dict[str, Record]:
        records = read_json(Path(self._sidecar.call("arena.tasks_file")), list[Record])
        if self.data:
            path = Path(self.data).expanduser()
            chosen = read_json(path / "tasks_verified.json" if path.is_dir() else path, list[_TaskId])
            records = [each for each in records if _TaskId(task_id=each.task_id) in chosen]
        return {str(each.task_id): each for each in records if self.sites.keys() >= set(each.sites)}
