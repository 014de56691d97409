"""All that a worker asks of DBOS: a queue, dispatch to one worker, and recovery.

A DBOS workflow here has no steps. It names a run, and lasts until that run ends or waits. The ledger stays
the only record, so the queue can be lost or emptied at any time.
"""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

import sqlalchemy
from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer, SetEnqueueOptions, WorkflowSerializationFormat
from dbos import error as dbos_errors
from dbos._serialization import DBOSDefaultSerializer

from labwarden.errors import BadInput
from labwarden.ledger import filesystem
from labwarden.ledger.records import timestamp
from labwarden.ledger.store import Store

_KEPT = 600  # seconds that an ended workflow stays, since a replaced worker looks it up when it wakes


class Entry(NamedTuple):
    run: str
    #: None while it waits in the queue.
    worker: str | None
    #: How many workers have taken it.
    takers: int


def _refuse_pickle(text: str) -> NoReturn:
    raise TypeError("the queue holds a pickle, which a worker never loads")


def _database(store: Store, patience: float) -> DBOSConfig:
    if not store.is_shared:
        if filesystem.is_shared(store.folder):
            raise BadInput(
                f"{store.folder} is on a shared file system, where workers cannot keep a queue safely. "
                "Move the lab to PostgreSQL with `labwarden store copy`, or run `labwarden resume --all` from cron."
            )
        return {"system_database_url": f"sqlite:///{store.folder / 'queue.db'}", "use_listen_notify": False}
    from labwarden.ledger.postgres.queue import connect_for_queue
    from labwarden.ledger.postgres.store import PostgresStore

    assert isinstance(store, PostgresStore)
    connect = functools.partial(connect_for_queue, store.address, patience)
    # Our own engine takes every libpq option, and keeps the password out of DBOS's logs.
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=connect, pool_size=4, max_overflow=4, pool_pre_ping=True
    )
    return {
        "system_database_engine": engine,
        "dbos_system_schema": f"{store.address.schema}_queue",
        "use_listen_notify": False,
    }


class Engine:
    """DBOS is one to a process, so only a worker makes this."""

    def __init__(self, store: Store, worker: str, queue: str, patience: float, take: Callable[[str], None]) -> None:
        self._name = queue
        # DBOS follows the format that a row names, whatever it was told to write.
        DBOSDefaultSerializer.deserialize = _refuse_pickle  # type: ignore[method-assign,assignment]
        config: DBOSConfig = {
            "name": "labwarden",
            "application_version": "1",  # replay checks the code, so any worker may take over from any other
            "executor_id": worker,
            "serializer": DBOSPortableJSONSerializer(),
            "enable_otlp": False,
            "log_level": "WARNING",
        }
        DBOS(config=config | _database(store, patience))

        @DBOS.workflow(name="labwarden.run", serialization_type=WorkflowSerializationFormat.PORTABLE)
        def workflow(run: str) -> None:
            take(run)

        self._workflow = workflow

    def launch(self, concurrency: int) -> None:
        DBOS.listen_queues([self._name])
        DBOS.launch()
        self._queue = DBOS.register_queue(self._name, worker_concurrency=concurrency, polling_interval_sec=0.5)

    def entries(self) -> list[Entry]:
        found = DBOS.list_workflows(
            status=["ENQUEUED", "PENDING"], queue_name=self._name, load_input=False, load_output=False
        )
        return [
            Entry(
                one.deduplication_id or "",
                one.executor_id if one.status == "PENDING" else None,
                one.recovery_attempts or 0,
            )
            for one in found
        ]

    def enqueue(self, run: str, urgent: bool) -> None:
        options = SetEnqueueOptions(deduplication_id=run, priority=1 if urgent else 2)
        with contextlib.suppress(dbos_errors.DBOSQueueDeduplicatedError), options:  # another worker was first
            self._queue.enqueue(self._workflow, run)

    def wake(self) -> None:
        with contextlib.suppress(Exception):  # DBOS is shutting down
            DBOS.wake_queue(self._name)

    def recover(self, worker: str) -> None:
        DBOS.recover_workflows([worker])

    def tidy(self, most: int = 1000) -> None:
        ended = ["SUCCESS", "ERROR", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
        before = timestamp(time.time() - _KEPT)
        if found := DBOS.list_workflows(
            status=ended, completed_before=before, limit=most, load_input=False, load_output=False
        ):
            DBOS.delete_workflows([one.workflow_id for one in found])

    def stop(self) -> None:
        """Takes nothing more from the queue, and returns once what it took has ended."""
        DBOS.destroy(workflow_completion_timeout_sec=2**31)
