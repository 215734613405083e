"""Time the default experiment in a new folder, and take the peak memory of all its processes together.

Usage: python benchmarks/default_run.py [-S key=value]...
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ENVRIG = str(Path(sys.executable).parent / "envrig")


def resident_bytes(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            total += process.memory_info().rss
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    _, settings = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([ENVRIG, "init", folder], check=True)
        started, peak = time.perf_counter(), 0
        run = psutil.Popen([ENVRIG, "run", *settings], cwd=folder)
        while run.poll() is None:
            peak = max(peak, resident_bytes(run))
            time.sleep(0.1)
        if run.returncode:
            sys.exit("the run failed")
        print(f"\n{time.perf_counter() - started:.1f} s, {peak / 1e9:.2f} GB at the peak, {psutil.cpu_count()} cores")


if __name__ == "__main__":
    main()
