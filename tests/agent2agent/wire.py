"""A client that speaks the protocol's JSON by itself, and small servers for tests to aim the product at."""

import contextlib
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from labwarden.connect.a2a import EXTENSION

PROVIDER = Path(__file__).with_name("provider.py")


def message(skill, *content, **fields):
    """A dict is a data part unless it is a part already, and a string is text."""
    parts = [
        {"text": one} if isinstance(one, str) else one if one.keys() & {"raw", "url", "text", "data"} else {"data": one}
        for one in content or [{}]
    ]
    metadata = {"skill": skill} if skill else {}
    return {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": parts, "metadata": metadata, **fields}


def state(holder):
    return holder["status"]["state"].removeprefix("TASK_STATE_")


def ours(holder):
    return holder.get("metadata", {}).get(EXTENSION, {})


def result(task):
    part = task["artifacts"][0]["parts"][0]
    return part.get("data", part.get("text"))


class Caller:
    def __init__(self, url, token=None, verify=False):
        self.url, self.token = url, token
        headers = {"A2A-Version": "1.0"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self.http = httpx.Client(base_url=url, headers=headers, timeout=120, verify=verify, trust_env=False)

    def post(self, method, **params):
        return self.http.post("/", json={"jsonrpc": "2.0", "id": 7, "method": method, "params": params})

    def call(self, method, **params):
        answer = self.post(method, **params).json()
        assert "error" not in answer, answer
        return answer["result"]

    def error(self, method, **params):
        return self.post(method, **params).json()["error"]

    def send(self, sent, **configuration):
        return self.call("SendMessage", message=sent, configuration=configuration)["task"]

    def get(self, task):
        return self.call("GetTask", id=task["id"])

    def stream(self, method, **params):
        body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        with self.http.stream("POST", "/", json=body) as response:
            for line in response.iter_lines():
                if line.startswith("data:"):
                    yield json.loads(line[5:])["result"]


@contextlib.contextmanager
def little_server(respond):
    """`respond(path, headers, body)` gives a status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, answer = respond(self.path, self.headers, json.loads(body) if body else None)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_POST = do_GET

        def log_message(self, *details):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
