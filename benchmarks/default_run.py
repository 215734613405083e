"""Time the default experiment in a new folder, and take the peak memory of all its processes together.

Usage: python benchmarks/default_run.py [--tenfold] [-S key=value]...
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ENVRIG = str(Path(sys.executable).parent / "envrig")
TENFOLD = ["-Senv.bridge=tenfold:Tenfold", "-Senv.train_tasks=160", "-Senv.dev_tasks=1000", "-Senv.eval_tasks=300"]


def resident_bytes(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            total += process.memory_info().rss
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenfold", action="store_true", help="ten times the training, dev and held-out tasks")
    options, settings = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([ENVRIG, "init", folder], check=True)
        if options.tenfold:
            shutil.copy(Path(__file__).with_name("tenfold.py"), folder)
            settings = TENFOLD + settings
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
