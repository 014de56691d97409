"""What a worker tells its operator: JSON logs, Prometheus metrics and a health check."""

from __future__ import annotations

import json
import logging
import socket
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from labwarden.errors import BadInput
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.records import timestamp
from labwarden.values.canonical import Row

_logger = logging.getLogger("labwarden.worker")


def log(event: str, level: str = "info", **fields: object) -> None:
    _logger.log(logging.getLevelNamesMapping()[level.upper()], event, extra={"fields": fields})


class _JsonLines(logging.Formatter):
    def __init__(self, worker: str, redact: Callable[[Row], Row]) -> None:
        super().__init__()
        self._worker, self._redact = worker, redact

    def format(self, record: logging.LogRecord) -> str:
        line: Row = {"time": timestamp(record.created), "level": record.levelname.lower(), "worker": self._worker}
        line |= {"event": record.getMessage(), **getattr(record, "fields", {"logger": record.name})}
        if record.exc_info and record.exc_info[1]:
            line["error"] = repr(record.exc_info[1])
        return json.dumps(self._redact(line), default=str)


def log_as_json(worker: str, redact: Callable[[Row], Row]) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines(worker, redact))
    _logger.setLevel(logging.INFO)
    for logger in map(logging.getLogger, ("labwarden", "dbos", "sqlalchemy")):
        logger.handlers, logger.propagate = [handler], False


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ours: dict[str, Any] = {"namespace": "labwarden", "registry": registry}
        ProcessCollector(registry=registry)
        self.healthy = Gauge("worker_healthy", "1 while /health answers 200.", **ours)
        self.slots = Gauge("worker_slots", "Runs that this worker may have in memory.", **ours)
        self.live = Gauge("runs_live", "Runs in this worker's memory.", **ours)
        self.due = Gauge("runs_due", "Runs that wait for a worker.", **ours)
        self.runs = Counter("runs", "Runs that left this worker, by how they stood.", ["status"], **ours)
        self.takeovers = Counter("takeovers", "Runs put back in the queue from a worker that is gone.", **ours)
        self.calls = Counter("calls", "Tool and model calls that ended.", ["name", "status"], **ours)
        self.cost = Counter("cost", "What calls cost.", ["unit"], **ours)
        buckets = (0.01, 0.1, 1, 10, 60, 600, 3600, 6 * 3600, 24 * 3600)
        self.seconds = Histogram("call_seconds", "How long calls ran.", ["name"], buckets=buckets, **ours)

    def observe(self, record: Mixed) -> None:
        if record["kind"] in ("result", "attempt") and (record.get("executed") or record["status"] == "refused"):
            name = record["path"].rpartition("/")[2].partition("#")[0]
            self.calls.labels(name, record["status"]).inc()
            if "walltime_s" in record:
                self.seconds.labels(name).observe(record["walltime_s"])
            for unit, amount in record.get("cost", {}).items():
                self.cost.labels(unit).inc(amount)


def serve(host: str, port: int, metrics: Metrics, health: Callable[[], Row]) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path, state = self.path.partition("?")[0], health()
            metrics.healthy.set(state["ok"])
            if path == "/metrics":
                code, kind, body = 200, CONTENT_TYPE_LATEST, generate_latest(metrics.registry)
            elif path == "/health":
                code, kind, body = 200 if state["ok"] else 503, "application/json", json.dumps(state).encode()
            else:
                code, kind, body = 404, "text/plain", b"A worker serves /health and /metrics.\n"
            self.send_response(code)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *words: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except (OSError, OverflowError) as error:
        raise BadInput(f"Cannot listen on {host}:{port} ({error}). Choose another --port or --host.") from None
    threading.Thread(target=server.serve_forever, name="health", daemon=True).start()
    return server
