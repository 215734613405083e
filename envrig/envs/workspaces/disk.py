"""Whether a disk is full, and whose doing that is."""

import os
from pathlib import Path
from typing import NamedTuple, Self

from envrig.utils.errors import DiskFullError

# A write that failed has often removed its part of a file, and so a full disk shows a little room.
_MIN_BYTES, _MIN_SHARE, _MIN_FILES = 256_000_000, 0.05, 100
_PLAINLY_FILLED_BYTES = 10_000_000_000


class Disk(NamedTuple):
    """Sizes are in bytes. A file system that does not count its files has 0 for both of those."""

    free: int
    size: int
    free_files: int
    files: int

    @classmethod
    def under(cls, path: str | Path) -> Self:
        found = os.statvfs(path)
        return cls(found.f_bavail * found.f_frsize, found.f_blocks * found.f_frsize, found.f_favail, found.f_files)

    @property
    def is_full(self) -> bool:
        return self.free < min(_MIN_BYTES, _MIN_SHARE * self.size) or self.free_files < _MIN_FILES < self.files

    def is_filled_by(self, written: int) -> bool:
        return written >= min(_PLAINLY_FILLED_BYTES, self.size / 2)

    def fault(self, whose: str) -> DiskFullError:
        left = f"{self.free / 1e6:,.0f} MB" + (f" and {self.free_files:,} files" if self.files else "")
        return DiskFullError(f"the disk of {whose} is full, with room for {left}. Free some, and run again.")
