"""New prompts are new requests. After an upgrade, say what will be paid for again before it is."""

import logging
import os
import threading
from collections.abc import Collection
from functools import cache, cached_property

import polars as pl

from envrig.core.calls import Request
from envrig.experiment import layout
from envrig.experiment.journal_files import files_named
from envrig.method.rows import CallRow
from envrig.models.templates import built_in_prompts
from envrig.runner.journal import Journal
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest, source_digest
from envrig.utils.parquet import scan

logger = logging.getLogger(__name__)
AGREED = "ENVRIG_YES"  # a variable, since it has to reach each stage through DVC


def mark_as_current(journal: Journal) -> None:
    """From here on, a request that changes does so by the user's own hand."""
    journal.put_all([(_marker(), "")])


@cache
def _marker() -> str:
    return f"release {digest(source_digest('envrig'), built_in_prompts())}"


class UpgradeNotice:
    """Stops the first call for which another envrig's reply was paid and no longer fits. The next run goes on.

    `roles` are the built-in ones, since a user's own code writes its requests itself.
    """

    def __init__(self, journal: Journal, roles: Collection[str]) -> None:
        self._roles = roles
        self._journal, self._lock, self._is_settled = journal, threading.Lock(), False
        self._stop: EnvrigError | None = None

    def __call__(self, job_id: str, request: Request) -> None:
        with self._lock:
            if not self._is_settled and (_marker() in self._journal or not self._journal.spending().tokens):
                self._settle()
            if (
                not (self._is_settled or request.check)
                and (stage := self._stage_that_paid(job_id, request)) is not None
            ):
                self._settle()
                notice = self._notice(request.role, stage)
                if os.environ.get(AGREED):
                    logger.warning("%s", notice)
                else:
                    self._stop = EnvrigError(f"{notice} None of it has been paid again yet. Run again to go on.")
            if self._stop:
                raise self._stop

    def _settle(self) -> None:
        mark_as_current(self._journal)
        self._is_settled = True

    def _stage_that_paid(self, job_id: str, request: Request) -> str | None:
        if request.role not in self._roles:
            return None
        earlier = self._paid.filter(job_id=job_id, role=request.role)
        return str(earlier["stage"].max()) if len(earlier) >= request.index else None

    def _notice(self, role: str, stage: str) -> str:
        earlier = layout.PAYING_STAGES[: layout.PAYING_STAGES.index(stage)] if stage in layout.PAYING_STAGES else ()
        paid = self._paid.filter(~pl.col("stage").is_in(list(earlier)))
        totals = paid.group_by("role").agg(pl.len(), pl.col("tokens", "cost").sum()).sort("role").rows()
        listed = "; ".join(
            f"the {name}'s {calls:,} calls, {tokens:,} tokens" + (f", ${usd:,.2f}" if usd else "")
            for name, calls, tokens, usd in totals
        )
        where = f" in {stage}" if stage else ""
        return (
            f"envrig has been upgraded, and the {role}'s requests{where} differ from those that this folder paid for. "
            f"They and the work that rests on them will be paid for again. Last time that was up to: {listed}."
        )

    @cached_property
    def _paid(self) -> pl.DataFrame:
        field = pl.col("record").str.json_path_match
        columns = "call_id", "stage", "tokens", field("$.job_id").alias("job_id"), field("$.role").alias("role")
        frames = [scan(path).select(*columns, cost=field("$.cost").cast(float)) for path in files_named(CallRow.FILE)]
        empty = pl.LazyFrame(
            schema={"call_id": str, "stage": str, "tokens": int, "job_id": str, "role": str, "cost": float}
        )
        return pl.concat([empty, *frames]).filter(pl.col("role") != "check").unique("call_id", keep="first").collect()
