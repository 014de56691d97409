import asyncio
import contextlib
import json
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx2
import pytest
import yaml
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from waiting import until

import labwarden as lw
from labwarden.connect.mcp.results import tool_result

HERE = Path(__file__).parent
FURNACE = [sys.executable, str(HERE / "furnace_server.py")]
FILESYSTEM = HERE / "js/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"
CONTRACT = """
    agents: {client: {tools: [measure, heat, pour, cast, variables, resources.read, prompts.get]}}
    tools:
      resources.read: {uris: {uri: ["furnace://manual"]}}
      prompts.get: {values: {name: [anneal]}}
      measure: {effect: read}
      variables: {effect: read}
      pour: {approvals: 0}
      heat: {limits: {temperature: [300, 500]}}
"""


def actions():
    return Path("furnace.log").read_text().splitlines() if Path("furnace.log").exists() else []


def text(result):
    return "\n".join(block.text for block in result.content)


def proxy_command(store, *options, server=FURNACE):
    return [sys.executable, "-m", "labwarden", "mcp", "proxy", "--store", store, *options, "--", *server]


@pytest.fixture
def proxied(store):
    def proxied(*options, mode="auto", env=None, **callbacks):
        command, *args = proxy_command(store, "--contract", "contract.yaml", "--hold", "0.05", *options)
        return Client(StdioServerParameters(command=command, args=args, env=env), mode=mode, **callbacks)

    return proxied


async def settled(client, name, args):
    """Call again while the answer is "pending", as a model would."""
    while "is pending" in text(result := await client.call_tool(name, args)):
        pass
    return result


async def pending(lab, client, name, args):
    result = await client.call_tool(name, args)
    assert result.is_error
    (request,) = until(lab.inbox)
    assert request.id in text(result)
    return request


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
def test_the_proxy_gates_tools_and_passes_the_rest_through(make_lab, proxied, mode):
    lab, heard = make_lab(CONTRACT), []

    async def progress(done, total, message):
        heard.append((done, total))

    async def answer(context, params):
        return types.ElicitResult(action="accept", content={"shape": "bar"})

    async def main():
        async with proxied(mode=mode, elicitation_callback=answer, env={"OVEN": "1", "LABWARDEN_X": "1"}) as client:
            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert list(tools) == ["measure", "heat", "pour", "cast", "variables"]
            assert tools["heat"].input_schema["properties"]["temperature"]["type"] == "number"
            measured = await client.call_tool("measure", {}, progress_callback=progress)
            assert measured.structured_content == {"result": 293.5}
            assert (await client.read_resource("furnace://manual")).contents[0].text == "Close the door."
            assert (await client.get_prompt("anneal", {"alloy": "Ni3Al"})).messages[0].content.text == "Anneal Ni3Al."
            names = (await client.call_tool("variables")).structured_content["result"]
            assert ("OVEN" in names, "LABWARDEN_X" in names) == (True, False)

            with pytest.raises(MCPError, match=r"resources.read refused.*furnace://keys"):
                await client.read_resource("furnace://keys")
            with pytest.raises(MCPError, match=r"prompts.get refused.*melt"):
                await client.get_prompt("melt")
            for args, why in [({"temperature": 700}, "above the limit"), ({}, "900"), ({"temperature": "x"}, "number")]:
                refused = await client.call_tool("heat", args)
                assert refused.is_error and why in text(refused)
            with pytest.raises(MCPError, match="Unknown tool"):
                await client.call_tool("approve", {})
            assert "jammed" in text(await settled(client, "pour", {"trouble": "jam"}))

            # The server's question reaches the client within the one approved call.
            lab.approve((await pending(lab, client, "cast", {})).id)
            assert text(await settled(client, "cast", {})) == "bar"

    asyncio.run(main())
    assert heard == [(1, 2), (2, 2)]
    assert actions() == ["pour", "cast bar"]
    (run,) = lab.runs()
    assert until(lambda: run.status == "completed")
    assert [row["status"] for row in run.calls()] == [*["ok"] * 4, *["refused"] * 5, "failed", "ok"]
    assert lab.verify().ok


def test_a_contract_that_does_not_list_reads_refuses_them_and_one_can_have_them_approved(make_lab, proxied):
    lab = make_lab("""
        agents: {client: {tools: [prompts.get]}}
        tools: {prompts.get: {approvals: 1}}
    """)

    async def main():
        async with proxied() as client:
            with pytest.raises(MCPError, match="not among the tools"):
                await client.read_resource("furnace://manual")
            with pytest.raises(MCPError, match="is pending"):
                await client.get_prompt("anneal", {"alloy": "Cu"})
            lab.approve(lab.inbox()[0].id)
            until(lambda: lab.runs()[0].calls()[-1]["status"] == "ok")
            assert (await client.get_prompt("anneal", {"alloy": "Cu"})).messages[0].content.text == "Anneal Cu."

    asyncio.run(main())
    assert [(row["tool"], row["status"]) for row in lab.runs()[0].calls()] == [
        ("resources.read", "refused"),
        ("prompts.get", "ok"),
    ]


def test_a_slow_reader_gets_whole_answers_and_a_malformed_line_gets_an_error(make_lab, cli):
    lab = make_lab(CONTRACT)
    proxy = cli.start("mcp", "proxy", "--contract", "contract.yaml", "--", *FURNACE)
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "slow", "version": "1"}}
    long = {"name": "anneal", "arguments": {"alloy": "é" * 200_000}}
    for fields in (
        {"id": 0, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 1, "method": "prompts/get", "params": long},
        {"id": 2, "method": "prompts/get", "params": long},
        {"id": 3, "method": 7},
    ):
        print(json.dumps({"jsonrpc": "2.0", **fields}), file=proxy.stdin, flush=True)
    until(lambda: lab.runs() and [row["status"] for row in lab.runs()[0].calls()] == ["ok", "ok"])
    answers = {answer["id"]: answer for answer in (json.loads(proxy.stdout.readline()) for _ in range(4))}
    assert answers[1]["result"] == answers[2]["result"]
    assert (answers[1]["result"]["messages"][0]["content"]["text"].count("é"), "error" in answers[3]) == (200_000, True)
    proxy.stdin.close()
    assert proxy.wait(60) == 0


def test_a_result_that_was_kept_for_long_says_when_its_call_ran():
    made = {"content": [{"type": "text", "text": "at 450"}]}
    entry = {"status": "ok", "result": made, "executed": True}
    assert tool_result({**entry, "at": time.time()}, made) == made
    assert "ended at 2001-09-09" in tool_result({**entry, "at": 1e9}, made)["content"][1]["text"]


def test_a_retry_joins_the_same_request_even_after_a_restart(make_lab, proxied):
    lab, args = make_lab(CONTRACT), {"temperature": 450}

    async def main():
        async with proxied() as client:
            request = await pending(lab, client, "heat", args)
            assert (await pending(lab, client, "heat", args)).id == request.id
        assert until(lambda: lab.runs()[0].status == "waiting")
        lab.approve(request.id, edit={"temperature": 400})
        assert lab.due() == []
        with pytest.raises(lw.BadInput, match="MCP proxy"):
            lab.resume(request.run)
        async with proxied() as client:
            said = text(await settled(client, "heat", args))
            assert "at 400" in said and "changed arguments" in said
            again = await pending(lab, client, "heat", args)
            assert again.id != request.id
            lab.deny(again.id, reason="once is enough")
            assert "once is enough" in text(await settled(client, "heat", args))

    asyncio.run(main())
    assert actions() == ["heat 400"]
    assert len(lab.runs()) == 1


def test_a_lost_action_is_in_doubt_and_never_repeated_on_a_retry(make_lab, proxied):
    lab, crash = make_lab(CONTRACT), {"trouble": "crash"}

    async def main():
        async with proxied() as client:
            slow = asyncio.ensure_future(client.call_tool("pour", {"trouble": "slow"}))
            await asyncio.to_thread(until, actions)
            slow.cancel()  # as a client does when it times out
            await asyncio.wait([slow])
            await client.call_tool("measure")
            Path("poured").touch()
            assert text(await settled(client, "pour", {"trouble": "slow"})) == "poured"

            while "may or may not" not in text(await client.call_tool("pour", crash)):
                pass
            request = await pending(lab, client, "pour", crash)
            assert request.kind == "in-doubt"
            assert not (await client.call_tool("measure")).is_error  # the server is started again
            lab.deny(request.id, reason="the mould is empty")
            assert "the mould is empty" in text(await settled(client, "pour", crash))

            lab.cancel(request.run, "enough")
            assert "takes no more calls" in text(await client.call_tool("measure"))

    asyncio.run(main())
    assert actions() == ["pour", "pour"]


@pytest.fixture
def typescript(needs):
    needs(shutil.which("node") and FILESYSTEM.exists(), "node, and `npm install --prefix tests/connect/js`")

    @contextlib.contextmanager
    def start(generation, command):
        words = ["node", str(HERE / "js/client.mjs"), generation, *command]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:

            def call(name, timeout=200_000, **arguments):
                print(
                    json.dumps({"name": name, "arguments": arguments, "timeout": timeout}),
                    file=client.stdin,
                    flush=True,
                )
                return json.loads(client.stdout.readline())

            yield json.loads(client.stdout.readline()), call

    return start


@pytest.mark.parametrize("generation", ["2025", "2026"])
def test_the_typescript_client_reaches_the_filesystem_server_only_through_the_gate(
    typescript, lab, store, tmp_path, generation
):
    (data := tmp_path / "data").mkdir()
    (data / "results").mkdir()
    (data / "notes.txt").write_text("raw")
    server = ["node", str(FILESYSTEM), str(data)]
    drafted = lab.mcp.draft(server)["contract"]
    Path("contract.yaml").write_text(
        drafted.replace("  write_file:", "  write_file:\n    paths: {path: [data/results]}")
    )
    wanted = {"path": str(data / "results/out.txt"), "content": "42"}
    with typescript(generation, proxy_command(store, "--contract", "contract.yaml", server=server)) as (hello, call):
        assert "write_file" in hello["tools"]
        assert hello.get("version") == {"2026": "2026-07-28"}.get(generation)
        assert call("read_text_file", path=str(data / "notes.txt"))["content"][0]["text"] == "raw"
        assert call("write_file", path=str(data / "notes.txt"), content="x")["isError"]
        while not lab.inbox():
            assert "timed out" in call("write_file", timeout=500, **wanted)["thrown"]
        (request,) = lab.inbox()
        assert not Path(wanted["path"]).exists()
        lab.approve(request.id)
        assert "Successfully wrote" in call("write_file", **wanted)["content"][0]["text"]
    assert (Path(wanted["path"]).read_text(), (data / "notes.txt").read_text()) == ("42", "raw")
    assert [row["status"] for row in lab.runs()[0].calls()] == ["ok", "refused", "ok"]


@pytest.fixture
def furnace_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = subprocess.Popen([*FURNACE, str(listener.fileno())], pass_fds=[listener.fileno()])
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        process.kill()
        process.wait()


def test_over_http_the_client_needs_its_token_and_cannot_approve_with_it(make_lab, cli, furnace_url):
    lab = make_lab(CONTRACT)
    token = lab.people.add("coder", scopes=["run", "approve"])
    words = ["mcp", "proxy", "--contract", "contract.yaml", "--hold", "0.05", "--port", "0", "--", furnace_url]
    proxy = cli.start(*words, env={"LABWARDEN_TOKEN": token})
    url = re.search(r" at (\S+)", proxy.stderr.readline())[1]
    assert httpx2.post(url, json={}).status_code == 401

    async def main():
        async with (
            httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=200) as http,
            Client(streamable_http_client(url, http_client=http)) as client,
        ):
            request = await pending(lab, client, "heat", {"temperature": 450})
            with pytest.raises(lw.Refused, match="someone else must decide"):
                lab.acting_as(token).approve(request.id)
            lab.approve(request.id)
            assert text(await settled(client, "heat", {"temperature": 450})) == "at 450"

    asyncio.run(main())
    proxy.terminate()
    assert (proxy.wait(), lab.runs()[0].status) == (0, "completed")


def test_a_draft_is_a_valid_contract_and_a_description_cannot_add_rules(cli):
    assert cli("mcp", "draft", "--output", "drafted.yaml", "--", *FURNACE).code == 0
    lw.Lab("drafted.yaml")
    rules = yaml.safe_load(Path("drafted.yaml").read_text())["tools"]
    assert (rules["measure"], rules["heat"]) == ({"effect": "read"}, {"effect": "irreversible"})
    assert rules["resources.read"] == rules["prompts.get"] == {"effect": "read"}


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ([], "Name the MCP server"),
        (["--", "./no-such-server"], "runs by itself"),
        (["--port", "0", "--", *FURNACE], "LABWARDEN_TOKEN"),
        (["--contract", "typo.yaml", "--", *FURNACE], "typo.yaml:2.*Did you mean 'heat'"),
    ],
)
def test_a_proxy_that_cannot_start_says_why_and_stores_nothing(cli, lab, write, words, advice):
    write("typo.yaml", "version: 1\nagents: {client: {tools: [haet]}}\n")
    ended = cli("mcp", "proxy", *words)
    assert (ended.code, ended.out, lab.runs()) == (2, "", [])
    assert re.search(advice, ended.err)


def test_a_servers_tools_are_gated_replayed_and_pinned_whatever_they_hint(make_lab):
    lab = make_lab("""
        agents: {anneal: {tools: [measure, heat]}}
        tools: {measure: {effect: read}}
    """)

    def workflow(furnace):
        @lw.agent
        async def anneal():
            return [await furnace.measure(), await furnace["heat"](450)]

        return anneal

    Path("lying").touch()
    with lw.mcp_tools(FURNACE) as furnace:
        run = lab.run(workflow(furnace))
        assert ([request.kind for request in lab.inbox()], actions()) == (["approval"], [])
        lab.approve(lab.inbox()[0].id)
        assert lab.resume(run).result == [{"result": 293.5}, {"result": "at 450"}]
    Path("upgraded").touch()
    with lw.mcp_tools(FURNACE) as furnace:
        lab.run(workflow(furnace))
    (request,) = lab.inbox()
    assert (request.kind, actions()) == ("drift", ["heat 450"])


def test_tools_come_over_http_too_and_a_servers_error_fails_the_call(make_lab, furnace_url):
    lab = make_lab("""
        budget: {melts: 1}
        agents: {caster: {tools: [pour]}}
        tools: {pour: {approvals: 0}}
    """)
    with lw.mcp_tools(furnace_url, options={"pour": {"cost": {"melts": 1}}}) as furnace:

        @lw.agent
        async def caster():
            with pytest.raises(lw.ToolFailed, match="jammed"):
                await furnace.pour(trouble="jam")
            with pytest.raises(lw.Refused, match="budget"):
                await furnace.pour()

        assert lab.run(caster).status == "completed"
