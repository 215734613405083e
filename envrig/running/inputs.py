"""The local files that each environment and role has read, kept in the journal so that an edit retires their work.

A reader's files form a revision: paths with their digests. It grows as more files are read, and its id is part of the
reader's version. When a file differs, another revision is current, and undoing the edit brings the earlier one back.
"""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from envrig.errors import EnvrigError
from envrig.identity import digest
from envrig.running.journal import Journal
from envrig.running.watching import Access, Watched, digest_at

FIRST = ""
_PREFIX = "input "
_OUTPUT = "output"  # in place of a digest, for a file that the work itself changes


class Revision(NamedTuple):
    """`owner` is who read, such as one bridge. `edited` are the files that set a new revision apart."""

    owner: str
    id: str = FIRST
    edited: tuple[str, ...] = ()


def current_revision(journal: Journal, owner: str, watched: Watched) -> Revision:
    now, differences = cache(digest_at), {}
    for key, files in sorted(_revisions(journal, owner).items()):
        differences[key] = {
            path: now(path)
            for path, digests in files.items()
            if _OUTPUT not in digests and not watched.ignores(path) and digests != {now(path)}
        }
        if not differences[key]:
            return Revision(owner, key)
    if not differences:
        return Revision(owner)
    nearest = min(differences.values(), key=len)
    return Revision(owner, digest(differences), tuple(sorted(nearest)))


def journal_keys(journal: Journal, revisions: Iterable[Revision]) -> list[str]:
    return [key for each in revisions for key in journal.keys(_prefix(each.owner, each.id))]


def edited_in_mid_run(what: str) -> EnvrigError:
    return EnvrigError(f"{what} changed during the run. Nothing is lost: run again.")


class Inputs:
    """Adds what is read to the readers' current revisions, and notices a file that changes meanwhile."""

    def __init__(self, journal: Journal, revisions: Mapping[str, Revision], watched: Watched) -> None:
        self.watched = watched
        self._journal = journal
        self._revisions = revisions
        self._files = {reader: _revisions(journal, each.owner)[each.id] for reader, each in revisions.items()}
        self._written: set[str] = set()
        self._edited: set[str] = set()
        self._unseen: dict[str, object] = {}  # the state of each file that may be written out of our sight
        self._changes: Counter[str] = Counter()
        self._jobs = 0
        self._unsaved: list[str] = []

    def note(self, access: Access) -> None:
        how, reader, path, content = access
        if how == "written":
            self._note_output(path)
        elif reader in self._files and _OUTPUT not in (digests := self._files[reader][path]):
            if how == "perhaps":
                self._unseen.setdefault(path, _state_of(path))
            if not digests:
                self._add(reader, path, _OUTPUT if path in self._written else content)
            elif how == "read" and digests != {content}:
                self._edited.add(path)

    def check(self) -> None:
        """Before a job's result is kept. Raises if it may rest on an edited file."""
        self._jobs += 1
        for path, before in self._unseen.items():
            self._unseen[path] = _state_of(path)
            self._changes[path] += self._unseen[path] != before
        # A person's edit comes once, and a program's log or database changes with most jobs.
        for path in [path for path in self._unseen if self._changes[path] >= max(2, self._jobs / 4)]:
            print(f"envrig: the work itself changes {path}, so an edit of it retires nothing.", file=sys.stderr)
            self._note_output(path)
        self.save()
        if edited := sorted(self._edited - self._written):
            advice = "If your own code changes it, list it in ignore_files."
            raise EnvrigError(f"{edited_in_mid_run(edited[0])} {advice}")

    def save(self) -> None:
        if self._unsaved:
            self._journal.put_all((key, "") for key in self._unsaved)
            self._unsaved = []

    def _note_output(self, path: str) -> None:
        self._written.add(path)
        self._unseen.pop(path, None)
        for reader, files in self._files.items():
            if files.get(path):
                self._add(reader, path, _OUTPUT)

    def _add(self, reader: str, path: str, content: str) -> None:
        self._files[reader][path].add(content)
        revision = self._revisions[reader]
        self._unsaved.append(_prefix(revision.owner, revision.id) + json.dumps([path, content]))


def _prefix(*names: str) -> str:
    return _PREFIX + "".join(f"{json.dumps(name)}\t" for name in names)


def _revisions(journal: Journal, owner: str) -> defaultdict[str, defaultdict[str, set[str]]]:
    """By id and path. Two clones may have seen two contents, and then neither is the revision's."""
    found: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for key in journal.keys(_prefix(owner)):
        revision, (path, content) = map(json.loads, key.split("\t")[1:])
        found[revision][path].add(content)
    return found


def _state_of(name: str) -> object:
    """With SQLite's log, which takes a database's writes for a while."""
    files = (each for each in (Path(name), Path(f"{name}-wal")) if each.exists())
    with suppress(OSError):
        return [(state.st_ctime_ns, state.st_size) for state in map(Path.stat, files)]
    return None
