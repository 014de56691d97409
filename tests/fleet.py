"""Real worker processes on a lab, for tests and benchmarks."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

from waiting import until


class WorkerProcess:
    def __init__(self, store, log, words, env):
        self._log = log
        with open(log, "w") as stream:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "labwarden", "worker", "--port", "0", *map(str, words)],
                env={**os.environ, "LABWARDEN_STORE": store, **env},
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
            )
        self.pid = self.process.pid

    @property
    def text(self):
        return self._log.read_text()

    def events(self, name=None, **fields):
        lines = [json.loads(line) for line in self.text.splitlines(keepends=True) if line[0] + line[-2:] == "{}\n"]
        return [line for line in lines if name in (None, line["event"]) and fields.items() <= line.items()]

    def ready(self):
        until(lambda: self.events("ready") or self.process.poll() is not None, 180)
        assert self.events("ready"), self.text
        return self

    def get(self, path):
        """The status and body of one of its pages."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(self.events("ready")[0]["url"] + path) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Fleet:
    def __init__(self, store, folder):
        self.store, self._folder = store, Path(folder)
        self.workers = []

    def start(self, *words, env=None):
        log = self._folder / f"worker-{len(self.workers)}.log"
        self.workers.append(WorkerProcess(self.store, log, words, env or {}))
        return self.workers[-1]

    def ready(self, count, *words, env=None):
        return [worker.ready() for worker in [self.start(*words, env=env) for _ in range(count)]]

    def close(self):
        for worker in self.workers:
            worker.kill()
