"""Serve the scripted endpoint on loopback until interrupted."""

import argparse
import threading
from contextlib import suppress

from envrig.testing.endpoint import ScriptedEndpoint
from envrig.utils.errors import exit_on_error

parser = argparse.ArgumentParser(prog="python -m envrig.testing", description=__doc__)
parser.add_argument("--port", type=int, default=8765, help="0 picks a free one")
parser.add_argument("--latency", type=float, default=0, help="seconds per reply")
parser.add_argument("--fault-rate", type=float, default=0, help="the share of replies that are retryable errors")
options = parser.parse_args()
with exit_on_error(), ScriptedEndpoint(**vars(options), keep_requests=False) as endpoint, suppress(KeyboardInterrupt):
    print(endpoint.url, flush=True)
    threading.Event().wait()
