"""The `miniwob` bridge."""

from pydantic import PositiveInt
from pydantic.dataclasses import dataclass

from envrig import EnvrigError, Task, Verdict
from envrig.utils.errors import suggest
from envrig.utils.identity import digest

from .environment import BrowserEnvironment
from .sidecar import PACKAGES


@dataclass(kw_only=True, eq=False)
class MiniWob(BrowserEnvironment):
    """MiniWoB++: small local pages that grade themselves.

    Attributes:
        pages: Such as click-button. Without any, all of them.
        variants: How many tasks each page gives. They share a split.
    """

    pages: tuple[str, ...] = ()
    variants: PositiveInt = 4

    def tasks(self) -> list[Task]:
        known = self._sidecar.call("browsing.miniwob_pages")
        if unknown := [page for page in self.pages if page not in known]:
            raise EnvrigError(f"env.pages: MiniWoB has no page '{unknown[0]}'. {suggest(unknown[0], known)}")
        return [
            Task(f"{page}/{variant}", f"Do what the page asks: {page.replace('-', ' ')}.", "", digest(PACKAGES), page)
            for page in self.pages or known
            for variant in range(self.variants)
        ]

    def start(self, task: Task, seed: int) -> str:
        page = self._open("browsing.open_miniwob", [], page=task.group, variant=int(task.id.rpartition("/")[2]))
        return f"{self._seen['goal']}\n\n{page}"

    def verdict(self) -> Verdict:
        return Verdict.of(self._seen.get("reward", 0) > 0)
