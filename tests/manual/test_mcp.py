import asyncio
import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from manual.page import ROOT, commands_in
from mcp import Client, MCPError, StdioServerParameters

import labwarden as lw

SERVERS = ROOT / "tests" / "connect"
PACKAGE = "@modelcontextprotocol/server-filesystem"
FILESYSTEM = SERVERS / "js/node_modules" / PACKAGE / "dist/index.js"


def client_of(*args):
    return Client(StdioServerParameters(command=sys.executable, args=["-m", "labwarden", *map(str, args)]))


def test_the_mcp_page_drafts_proxies_and_calls(page, needs, store, write, tmp_path):
    needs(shutil.which("node") and FILESYSTEM.exists(), "node, and `npm install --prefix tests/connect/js`")
    mcp, notes = page("adapters", since="MCP"), write("data/notes.txt", "quiet")
    (tmp_path / "data/results").mkdir()

    def take(language):
        """With the copy of the package that is installed in place of a download, and this test's folders."""
        text = mcp.take(language).replace("/data", f"{tmp_path}/data").replace("/lab/", f"{tmp_path}/")
        text = text.replace(f"npx -y {PACKAGE}", shlex.join(["node", str(FILESYSTEM)]))
        return text.replace(f'"npx", "-y", "{PACKAGE}"', f'"node", "{FILESYSTEM}"')

    mcp.command(*commands_in(take("sh"))[0])
    configured = json.loads(take("json"))["mcpServers"]["files"]
    Path("reads.yaml").write_text(take("yaml"))

    async def main():
        async with client_of(*configured["args"]) as client:
            assert (await client.call_tool("read_text_file", {"path": str(notes)})).content[0].text == "quiet"
        furnace = [sys.executable, SERVERS / "furnace_server.py"]
        async with client_of("mcp", "proxy", "--contract", "reads.yaml", "--", *furnace) as client:
            assert (await client.read_resource("furnace://manual")).contents[0].text == "Close the door."
            with pytest.raises(MCPError, match="refused"):
                await client.read_resource("furnace://keys")

    asyncio.run(main())
    Path("shout.py").write_text(take("python"))
    Path("contract.yaml").write_text(take("yaml"))
    waiting = mcp.command("run", "shout.py:shout", "--contract", "contract.yaml")["waiting"]
    with lw.Lab(store=store) as lab:
        lab.approve(waiting)
    assert mcp.command("resume", "RUN")["status"] == "completed"
    assert Path("data/results/loud.txt").read_text() == "QUIET"
