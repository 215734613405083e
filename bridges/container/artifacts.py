"""Take a task's artifacts out of the agent's container."""

import io
import posixpath
import shlex
import tarfile
from collections.abc import Sequence
from pathlib import PurePosixPath

from envrig import EnvrigError, Workspace
from envrig.envs.workspaces.workspace import MAX_FILE_BYTES, FileTooLargeError

from .grading import ROOT
from .tasks import Artifact

_ARCHIVE = "/tmp/artifacts.tar"


class UnusableArtifactsError(EnvrigError):
    """What the agent left cannot be handed to the tests."""


def collect(workspace: Workspace, artifacts: Sequence[Artifact]) -> tuple[dict[str, bytes], list[str]]:
    """The files by path, and the artifacts that are folders. One that is absent is left out."""
    files, folders = dict[str, bytes](), list[str]()
    for artifact in artifacts:
        source = posixpath.normpath(artifact.source)
        options = shlex.join([*(f"--exclude={pattern}" for pattern in artifact.exclude), "-C", "/", f".{source}"])
        try:
            if (content := workspace.get(source)) is not None:
                files[source] = content
                continue
            packed = workspace.run(
                f"rm -rf {_ARCHIVE}; ! [ -d {shlex.quote(source)} ] || tar -cf {_ARCHIVE} {options}", 600, user=ROOT
            )
            if packed.exit_code not in (0, 1):  # 1 is for a file that changed meanwhile
                raise UnusableArtifactsError(f"{source} could not be packed: {packed.text[-500:]}")
            if archive := workspace.get(_ARCHIVE):
                files |= files_in(archive, source)
                folders.append(source)
        except (FileTooLargeError, tarfile.TarError) as error:
            raise UnusableArtifactsError(f"{source} could not be taken: {error}") from error
    return files, folders


def files_in(packed: bytes, source: str) -> dict[str, bytes]:
    """The agent may have replaced `tar`, so only plain files under `source` count, and none in the tests' place."""
    files, size = dict[str, bytes](), 0
    with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
        for entry in archive:
            path, linked = _absolute(entry.name), files.get(str(_absolute(entry.linkname))) if entry.islnk() else None
            is_ours = path.is_relative_to(source) and not path.is_relative_to("/tests")
            if is_ours and (entry.isfile() or linked is not None):
                if (size := size + entry.size + len(linked or b"")) > MAX_FILE_BYTES:  # these can pack to nothing
                    raise FileTooLargeError(source)
                file = archive.extractfile(entry) if entry.isfile() else None
                files[str(path)] = file.read() if file else linked or b""
    return files


def _absolute(name: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath(f"/{name.lstrip('/')}"))
