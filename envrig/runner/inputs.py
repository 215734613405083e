"""The local files that each environment and role has read, kept in the journal so that an edit invalidates their work.

A reader's files form a revision: paths with their digests. It grows as more files are read, and its id is part of the
reader's version. When a file differs, another revision is current, and undoing the edit brings the earlier one back.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from envrig.runner.file_audit import Access
from envrig.runner.journal import Journal
from envrig.runner.local_files import MISSING, LocalFiles, state_of
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest

FIRST = ""
_PREFIX = "input "
_OUTPUT = "output"  # in place of a digest, for a file that the work itself writes


class Revision(NamedTuple):
    """`owner` is who read, such as one bridge. `edited` are the files that set a new revision apart."""

    owner: str
    id: str = FIRST
    edited: tuple[str, ...] = ()


def current_revision(journal: Journal, owner: str, local: LocalFiles) -> Revision:
    now, differences = cache(local.digest_of), {}
    for key, files in sorted(_revisions(journal, owner).items()):
        differences[key] = {
            path: now(path)
            for path, digests in files.items()
            if _OUTPUT not in digests and not local.ignores(path) and digests != {now(path)}
        }
        if not differences[key]:
            return Revision(owner, key)
    if not differences:
        return Revision(owner)
    nearest = min(differences.values(), key=len)
    return Revision(owner, digest(differences), tuple(sorted(nearest)))


def journal_keys(journal: Journal, revisions: Iterable[Revision]) -> list[str]:
    return [key for each in revisions for key in journal.keys(_prefix(each.owner, each.id))]


def edited_in_mid_run(what: str, is_file: bool = False) -> EnvrigError:
    advice = " If it was a program of yours that changed it, list it in ignore_files first." * is_file
    return EnvrigError(f"{what} changed during the run. Nothing is lost: run again.{advice}")


class Inputs:
    """Adds what is read to the readers' current revisions, and notices a file that changes meanwhile."""

    def __init__(self, journal: Journal, revisions: Mapping[str, Revision], local: LocalFiles) -> None:
        self.local = local
        self._journal = journal
        self._revisions = revisions
        self._files = {reader: _revisions(journal, each.owner)[each.id] for reader, each in revisions.items()}
        self._written: set[str] = set()
        self._edited: set[str] = set()
        self._unseen: dict[str, object] = {}  # the state of each file that may be read out of our sight
        self._unsaved: set[tuple[str, str, str]] = set()

    def note(self, access: Access) -> None:
        how, reader, path, content = access
        if how == "written":
            self._note_output(path)
            self._note_output(str(Path(path).parent))
        elif reader in self._files and _OUTPUT not in (digests := self._files[reader][path]):
            if digests and digests != {content or self.local.digest_of(path)}:
                self._note_change(path)
            elif not digests and content and path not in self._written:
                self._add(reader, path, content)
            if how == "perhaps" and digests:
                self._unseen.setdefault(path, None)

    def check(self) -> None:
        """Before a job's result is kept. Raises if it may rest on an edited file."""
        for path, before in list(self._unseen.items()):
            if (state := state_of(path)) != before:
                self._unseen[path], now = state, self.local.digest_of(path)
                if any(files.get(path) and files[path] != {now} for files in self._files.values()):
                    self._note_change(path)
        if self._unsaved:
            self._journal.put_all((self._key(*each), "") for each in self._unsaved)
            self._unsaved = set()
        if edited := sorted(self._edited - self._written):
            raise edited_in_mid_run(edited[0], is_file=True)

    def _note_change(self, path: str) -> None:
        if any(MISSING in files.get(path, ()) for files in self._files.values()):
            self._note_output(path, for_good=True)  # a program has made it, and will write it again
        self._edited.add(path)

    def _note_output(self, path: str, for_good: bool = False) -> None:
        """A file that is made where there was none, such as default settings, counts again once it is only read."""
        self._written.add(path)
        self._unseen.pop(path, None)
        for reader, files in self._files.items():
            if (reader, path, MISSING) in self._unsaved and not for_good:
                self._unsaved.remove((reader, path, MISSING))
                del files[path]
            elif files.get(path) and _OUTPUT not in files[path]:
                self._add(reader, path, _OUTPUT)

    def _add(self, reader: str, path: str, content: str) -> None:
        self._files[reader][path].add(content)
        self._unsaved.add((reader, path, content))

    def _key(self, reader: str, path: str, content: str) -> str:
        revision = self._revisions[reader]
        return _prefix(revision.owner, revision.id) + json.dumps([path, content])


def _prefix(*names: str) -> str:
    return _PREFIX + "".join(f"{json.dumps(name)}\t" for name in names)


def _revisions(journal: Journal, owner: str) -> defaultdict[str, defaultdict[str, set[str]]]:
    """By id and path. Two clones may have seen two contents, and then neither is the revision's."""
    found: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for key in journal.keys(_prefix(owner)):
        revision, (path, content) = map(json.loads, key.split("\t")[1:])
        found[revision][path].add(content)
    return found
