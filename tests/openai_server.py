"""A real HTTP server on loopback that speaks OpenAI's chat protocol from a script."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

HANG = object()


@dataclass
class Raw:
    status: int
    body: str = '{"error": {"message": "scripted"}}'
    headers: dict = field(default_factory=dict)


def calls(*asked, id="same"):
    """A reply that calls tools, each given as (name, arguments), all under one id."""
    listed = [{"id": id, "type": "function", "function": {"name": n, "arguments": json.dumps(a)}} for n, a in asked]
    return {"content": None, "tool_calls": listed}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        server = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(request)
        server.keys.append(self.headers["Authorization"])
        step = server.script.pop(0) if server.script else Raw(400, '{"error": {"message": "the script has ended"}}')
        if step is HANG:
            server.closing.wait()
            return
        if not isinstance(step, Raw):
            message = {"role": "assistant", **({"content": step} if isinstance(step, str) else step)}
            finish = "tool_calls" if "tool_calls" in message else "stop"
            completion = {
                "id": f"chatcmpl-{id(request)}-{len(server.requests)}",
                "object": "chat.completion",
                "created": 1_700_000_000 + len(server.requests),
                "model": request["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": finish}],
                "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120},
            }
            step = Raw(200, json.dumps(completion))
        self.send_response(step.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(step.body.encode()), **step.headers}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(step.body.encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def server():
    """Put replies in `server.script`, and read `server.requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.script, server.requests, server.keys, server.closing = [], [], [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
