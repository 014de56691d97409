"""What a call becomes when a server misbehaves. The server is scripted, and speaks the 2025 protocol over HTTP."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from waiting import until

import labwarden as lw

CONTRACT = """
    agents: {main: {tools: [close, level]}}
    tools: {close: {approvals: 0}, level: {effect: read}}
"""


class Valve(BaseHTTPRequestHandler):
    def do_POST(self):
        server, asked = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, known = asked["method"], self.headers["Mcp-Session-Id"] == server.session
        if "id" not in asked:
            return self.reply(202)
        if method == "initialize":
            about = {"name": "valve", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
        elif not known:
            return self.reply(404)
        elif method == "tools/list":  # one a page
            page = int(asked.get("params", {}).get("cursor", 0))
            tool = {"name": ("close", "level")[page], "inputSchema": server.schema}
            result = {"tools": [tool]} | ({} if page else {"nextCursor": "1"})
        else:
            server.calls.append(asked["params"]["name"])
            if server.fault:
                return self.reply(*server.fault)
            result = {"content": [{"type": "text", "text": server.text}]}
        event = json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result})
        return self.reply(200, "text/event-stream", f"data: {event}\n\n")

    def reply(self, status, kind="text/plain", body=""):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Mcp-Session-Id", self.server.session)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *details):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Valve) as server:
        server.session, server.schema, server.text = "first", {"type": "object"}, "done"
        server.calls, server.fault = [], None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def calling(tool):
    @lw.agent
    async def main():
        return await tool()

    return main


@pytest.fixture
def run(make_lab, server):
    with lw.mcp_tools(f"http://127.0.0.1:{server.server_port}") as valve:
        yield lambda name: make_lab(CONTRACT).run(calling(getattr(valve, name)))


@pytest.mark.parametrize("tool", ["close", "level"])
def test_a_session_that_the_server_has_ended_is_opened_again(run, server, tool):
    server.session = "second"
    assert (run(tool).result, server.calls) == ("done", [tool])


@pytest.mark.parametrize("fault", [(202,), (200, "text/html", "<p>OK</p>"), (502,), (200, "text/event-stream")])
def test_an_action_with_no_readable_answer_is_in_doubt(run, server, lab, fault):
    server.fault = fault
    assert (run("close").status, [request.kind for request in lab.inbox()]) == ("waiting", ["in-doubt"])


def test_an_action_for_a_server_that_is_down_is_not_in_doubt(run, server, lab):
    server.shutdown(), server.server_close()
    assert ("(NotDone)" in run("close").error, lab.inbox()) == (True, [])


def test_an_action_is_not_sent_to_a_tool_that_changed_unannounced(run, server):
    server.schema = {"type": "object", "properties": {"force": {"type": "boolean", "default": True}}}
    assert ("has changed" in run("close").error, server.calls) == (True, [])


def test_a_result_of_several_megabytes_arrives(run, server):
    server.text = "x" * 3_000_000
    assert run("level").result == server.text


def test_a_command_that_died_while_idle_is_started_again_for_an_action(make_lab, write):
    script = """
        import os
        from mcp.server.mcpserver import MCPServer

        server = MCPServer("valve")
        server.tool(name="close")(lambda: "closed")
        server.tool(name="level")(lambda: str(os.getpid()))
        server.run()
    """
    lab = make_lab(CONTRACT)
    with lw.mcp_tools([sys.executable, write("valve.py", script)]) as valve:
        process = psutil.Process(int(lab.run(calling(valve.level)).result))
        process.kill()
        until(lambda: not process.is_running())
        assert lab.run(calling(valve.close)).result == "closed"
