"""In the parent: worker processes on a Dask cluster, each reached through a `WorkerActor` on its Dask worker."""

import logging
import pickle
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import Any

import dask.config
from distributed import Client, Future, LocalCluster

from envrig.runner.dask_actor import WorkerActor, run_remote_cleanups
from envrig.runner.process import Cleanup, Process, Report, Target, ignore_sigint
from envrig.utils.errors import EnvrigError

_CONNECT_SECONDS = 10  # for the scheduler to answer, and then for it to have a worker
_RETURN_SECONDS = 10  # for a lost Dask worker to come back, before another takes a second process
_SILENCE_SECONDS = 60  # after which a Dask worker counts as lost
_HEARTBEAT_SECONDS = 30
_POLL_SECONDS = 0.25
logger = logging.getLogger(__name__)
_RESUME = "Nothing is lost: run again to resume."


class _LostError(Exception):
    """The Dask worker is out of reach, or has dropped our actor."""


class DaskExecutor:
    """Connects when the first process is needed, so that a stage with nothing to run needs no cluster.

    Args:
        scheduler: Its address. Without one, a cluster of `workers` is started on loopback.
        find_versions: Names all that must be the same here and in each process. It must pickle.
    """

    def __init__(self, scheduler: str, workers: int, find_versions: Callable[[], Mapping[str, str]]) -> None:
        self._scheduler = scheduler
        self._workers = workers
        self._find_versions = find_versions
        self._opened = ExitStack()
        self._cluster: _Cluster | None = None

    def start(self, target: Target, timeout: float, report: Report) -> Process:
        if self._cluster is None:
            self._cluster = _Cluster(self._connect())
            self._opened.callback(self._cluster.run_remote_cleanups)
        payload = pickle.dumps((target, self._find_versions, self._find_versions()))
        return _HostedProcess(self._cluster, payload, timeout, report)

    def close(self) -> None:
        self._opened.close()

    def _connect(self) -> Client:
        if not self._scheduler:
            cluster = self._opened.enter_context(_local_cluster(self._workers))
            return self._opened.enter_context(Client(cluster, set_as_default=False, direct_to_workers=True))
        try:
            return self._opened.enter_context(Client(self._scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
        except Exception as error:
            raise EnvrigError(
                f"no Dask scheduler answers at {self._scheduler} ({error or type(error).__name__}). "
                "Start one with `dask scheduler`, or leave dask.scheduler empty for a cluster on this machine."
            ) from error


def _local_cluster(workers: int) -> LocalCluster:
    # These feed the dashboard, and wake every process up to a hundred times a second.
    quiet = {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}
    with ignore_sigint(), dask.config.set(quiet):
        return LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tls",
            security=True,  # a throwaway certificate, or any user of this machine could run code as this one
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health page would take port 8787
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )


class _Cluster:
    """Which Dask worker hosts how many of our processes, and the cleanups that lost ones still need."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self._lock = threading.Lock()
        self._load: Counter[str] = Counter()
        self._owed: set[Cleanup] = set()
        self._has_lost = False

    def place(self) -> str:
        """The address of the Dask worker with the fewest of our processes per thread."""
        since = time.monotonic()
        while True:
            threads, waited = self.threads(), time.monotonic() - since
            with self._lock:
                best = min(threads, key=lambda address: self._load[address] / threads[address], default=None)
                if best and (self._load[best] < threads[best] or not self._has_lost or waited > _RETURN_SECONDS):
                    self._load[best] += 1
                    return best
            if not threads and waited > (_SILENCE_SECONDS if self._has_lost else _CONNECT_SECONDS):
                raise EnvrigError(f"the Dask cluster has no workers. Start some with `dask worker`. {_RESUME}")
            time.sleep(_POLL_SECONDS)

    def release(self, address: str, lost: bool, cleanups: Collection[Cleanup]) -> None:
        with self._lock:
            self._load[address] -= 1
            self._has_lost |= lost
            if lost:
                logger.warning("the Dask worker %s was lost. Its work starts again.", address)
            self._owed.update(cleanups if lost else ())

    def threads(self) -> dict[str, int]:
        """By address, for the workers that are running. The scheduler lists a silent one for minutes."""
        try:
            identity = self.client.sync(self.client.scheduler.identity, n_workers=-1, callback_timeout=_SILENCE_SECONDS)
        except Exception as error:
            raise EnvrigError(f"the Dask scheduler has stopped answering. {_RESUME}") from error
        latest = max((worker["last_seen"] for worker in identity["workers"].values()), default=0)
        return {
            address: worker["nthreads"]
            for address, worker in identity["workers"].items()
            if worker["status"] == "running" and latest - worker["last_seen"] < _HEARTBEAT_SECONDS
        }

    def run_remote_cleanups(self) -> None:
        """On every worker, since any may share a machine with a lost one. What is missed goes with the next run."""
        if self._owed and self.client.status == "running":
            with suppress(Exception):
                self.client.run(
                    run_remote_cleanups, pickle.dumps(self._owed), on_error="ignore", callback_timeout=_SILENCE_SECONDS
                )


class _HostedProcess:
    """One thread starts the actor and polls it, and another sends to it, so that the parent's loop never waits."""

    def __init__(self, cluster: _Cluster, payload: bytes, timeout: float, report: Report) -> None:
        self._cluster = cluster
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._address = ""
        self._future: Future | None = None
        self._actor: Any = None
        self._admitted = self._lost = self._stopped = False
        threading.Thread(target=self._run, args=(payload, timeout, report), daemon=True).start()

    def send(self, message: bytes) -> None:
        self._outbox.put(message)

    def stop(self, idle: bool, cleanups: Collection[Cleanup]) -> str | None:
        self._stopped = True
        self._outbox.put(None)
        crash_log: str | None = None
        # An actor that this does not reach ends its process when the polls cease.
        with suppress(_LostError):
            crash_log = self._call("stop", idle, pickle.dumps(list(cleanups)) if cleanups else b"")
        self._cluster.release(self._address, crash_log is None, cleanups)
        self._future = self._actor = None  # which lets Dask drop the actor
        return crash_log if self._admitted else None

    def _run(self, payload: bytes, timeout: float, report: Report) -> None:
        try:
            self._start_actor(payload)
            self._forward_messages(time.monotonic() + _SILENCE_SECONDS + timeout, report)
        except _LostError:
            self._lost = True
        except Exception as error:
            reason = str(error) if isinstance(error, EnvrigError) else f"the Dask cluster failed: {error!r}"
            if not self._stopped:
                report(pickle.dumps(("failed", -1, reason)))
        report(None)

    def _start_actor(self, payload: bytes) -> None:
        client, self._address = self._cluster.client, self._cluster.place()
        future = self._future = client.submit(WorkerActor, payload, actor=True, workers=[self._address], pure=False)
        deadline = time.monotonic() + _SILENCE_SECONDS
        while not future.done():
            # Dask would wait for ever for a worker of that address.
            if self._stopped or time.monotonic() > deadline or self._address not in self._cluster.threads():
                raise _LostError
            time.sleep(_POLL_SECONDS / 5)
        if future.status == "error":
            raise self._refusal(f"it cannot start envrig: {future.exception()!r}")
        try:
            with client.as_current():  # an actor's handle looks for its client as it is unpickled
                self._actor = future.result(_SILENCE_SECONDS)
        except Exception as error:
            raise _LostError from error

    def _forward_messages(self, deadline: float, report: Report) -> None:
        while not self._stopped:
            for message in self._call("receive"):
                if message is None:
                    return
                if self._admitted:
                    report(message)
                elif message:
                    raise self._refusal(message.decode())
                else:
                    self._admitted = True
                    threading.Thread(target=self._keep_sending, daemon=True).start()
            if not self._admitted and time.monotonic() > deadline:
                raise self._refusal("it hung while it loaded the code")

    def _keep_sending(self) -> None:
        with suppress(_LostError):  # the next poll reports it
            while None not in (messages := [self._outbox.get() for _ in range(max(1, self._outbox.qsize()))]):
                self._call("send", messages)

    def _call(self, method: str, *arguments: object) -> Any:
        """Never tried twice: after any failure, nobody knows which messages got through."""
        future, actor, deadline = self._future, self._actor, time.monotonic() + _SILENCE_SECONDS
        if self._lost or future is None or actor is None:
            raise _LostError
        try:
            answer = getattr(actor, method)(*arguments)
            while not answer.done():
                # The scheduler knows of a death at once, while a connection would be tried for half a minute.
                if future.status != "finished" or time.monotonic() > deadline:
                    raise _LostError
                with suppress(TimeoutError):
                    return answer.result(_POLL_SECONDS)
            return answer.result()
        except Exception as error:
            self._lost = True
            raise _LostError from error

    def _refusal(self, reason: str) -> EnvrigError:
        return EnvrigError(
            f"the Dask worker {self._address} was refused, since its rows could differ: {reason.strip().rstrip('.')}. "
            "Give each worker the same packages, modules and data as here (docs/scale.md)."
        )
