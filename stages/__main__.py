"""`python -m envrig.stages NAME`. A worker process would import any other main module again, with all that it needs."""

import sys
from importlib import import_module

from envrig.utils.logging import log_to_stderr
from envrig.utils.startup import tune_gc

if __name__ == "__main__":
    tune_gc()
    log_to_stderr()
    from envrig.experiment.stage import run_stage

    name = sys.argv[1]
    run_stage(name, getattr(import_module(f"envrig.stages.{name}"), name))
