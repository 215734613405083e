"""The gate's decisions and the banks that it promoted, in a folder that belongs in git."""

import os
import shutil
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel

from envrig.method.gate.gate import Evidence, Outcome
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import data_digest
from envrig.utils.textfiles import SCRATCH_PREFIX, read_versioned, write_whole

FORMAT_VERSION = 1


class Decision(BaseModel):
    """`candidate`, `previous` and `current` are ids of banks, and None is no skills. `current` holds afterwards."""

    number: int
    decided_at: datetime
    outcome: Outcome
    reason: str
    round: int | None = None
    candidate: str | None = None
    previous: str | None
    current: str | None
    evidence: Evidence | None = None


class _File(BaseModel):
    version: int = FORMAT_VERSION
    decisions: list[Decision]


class Promotions:
    """`rejected_source` names a rejected wrapper that the bank in a folder was mined from, if there is one."""

    def __init__(self, folder: Path, rejected_source: Callable[[Path], str | None] = lambda bank: None) -> None:
        self.rejected_source = rejected_source
        self._folder, self._link = folder, folder / "current"
        self._file = folder / "decisions.json"
        self.decisions = read_versioned(self._file, _File, FORMAT_VERSION).decisions if self._file.exists() else []

    @property
    def current(self) -> str | None:
        return self.decisions[-1].current if self.decisions else None

    def folder_of(self, bank_id: str) -> Path:
        return self._folder / "banks" / bank_id

    def rows(self) -> list[dict[str, Any]]:
        return [decision.model_dump(mode="json") for decision in self.decisions]

    def record(
        self, candidate: Path, round_number: int | None, outcome: Outcome, reason: str, evidence: Evidence | None
    ) -> Decision:
        """`candidate` is a copy without links, as `copy_bank` makes it."""
        self.require_own_link()
        bank_id = data_digest(candidate)
        if outcome == "promoted" and not (kept := self.folder_of(bank_id)).exists():
            kept.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=self._folder) as scratch:
                Path(shutil.copytree(candidate, Path(scratch) / "bank")).replace(kept)
        current = bank_id if outcome == "promoted" else self.current
        decision = self._add(outcome, reason, current, round=round_number, candidate=bank_id, evidence=evidence)
        self._save()
        return decision

    def go_back(self) -> Decision:
        """Undo the latest promotion that still stands, and those before it that a review has overtaken."""
        if not self._standing():
            raise EnvrigError("no promotion stands, so there is nothing to go back from.")
        self._undo("")
        self._undo_rejected()
        self._save()
        return self.decisions[-1]

    def withdraw(self) -> list[Decision]:
        """Go back to the last bank that no rejected wrapper went into."""
        if undone := self._undo_rejected():
            self._save()
        elif self.decisions and self._link.is_symlink() and self._link_is_ours():
            self._point_at(self.current)  # a kill may have come between the record and the link
        return undone

    def sound_before(self, bank_id: str) -> str | None:
        """The last bank before this one's promotion that no rejected wrapper went into."""
        wanted: str | None = bank_id
        for decision in reversed(self.decisions):
            if decision.outcome == "promoted" and decision.current == wanted:
                wanted = decision.previous
                if wanted is None or not self.rejected_source(self.folder_of(wanted)):
                    return wanted
        return None

    def require_own_link(self) -> None:
        if os.path.lexists(self._link) and not self._link_is_ours():
            raise EnvrigError(f"{self._link} is not envrig's link to the promoted bank. Move it away, and try again.")

    def _link_is_ours(self) -> bool:
        return self._link.is_symlink() and self._link.readlink().parent == Path("banks")

    def _standing(self) -> list[Decision]:
        standing = []
        for decision in self.decisions:
            if decision.outcome == "promoted":
                standing.append(decision)
            elif decision.outcome == "went_back":
                standing.pop()
        return standing

    def _undo(self, why: str) -> Decision:
        self.require_own_link()
        latest = self._standing()[-1]
        return self._add("went_back", f"decision {latest.number} was undone{why}", latest.previous)

    def _undo_rejected(self) -> list[Decision]:
        undone = []
        while self.current and (wrapper_id := self.rejected_source(self.folder_of(self.current))):
            undone.append(self._undo(f", since its bank was mined from the rejected wrapper {wrapper_id}"))
        return undone

    def _add(self, outcome: Outcome, reason: str, current: str | None, **more: Any) -> Decision:
        more |= {"number": len(self.decisions) + 1, "decided_at": datetime.now(UTC).replace(microsecond=0)}
        self.decisions.append(Decision(outcome=outcome, reason=reason, previous=self.current, current=current, **more))
        return self.decisions[-1]

    def _save(self) -> None:
        self._folder.mkdir(exist_ok=True)
        write_whole(self._file, _File(decisions=self.decisions).model_dump_json(indent=2) + "\n")
        self._point_at(self.current)

    def _point_at(self, bank_id: str | None) -> None:
        """In one step, since an agent in production may be reading through the link."""
        if bank_id is None:
            self._link.unlink(missing_ok=True)
            return
        with TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=self._folder) as scratch:
            (fresh := Path(scratch) / "link").symlink_to(Path("banks", bank_id), target_is_directory=True)
            fresh.replace(self._link)
