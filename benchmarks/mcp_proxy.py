"""What the MCP proxy adds to a call: the SDK's client calls an instant echo tool over stdio, directly and through it.

Through the proxy each call is gated, signed and committed. Rounds alternate, and medians are compared.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from mcp import Client, StdioServerParameters

import labwarden as lw

ROUNDS, CALLS, TARGET = 10, 50, 3
SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("echo", log_level="ERROR")

@server.tool()
async def echo(text: str) -> str:
    return text

server.run()
"""
CONTRACT = "version: 1\nagents: {client: {tools: [echo]}}\ntools: {echo: {effect: read}}\n"


async def timed(client):
    times = []
    for number in range(CALLS):
        started = time.perf_counter()
        result = await client.call_tool("echo", {"text": str(number)})
        times.append(time.perf_counter() - started)
        assert result.content[0].text == str(number)
    return times


async def compare(folder, mode):
    server = [sys.executable, str(folder / "echo.py")]
    store = str(folder / mode)
    proxy = ["-m", "labwarden", "mcp", "proxy", "--store", store, "--contract", str(folder / "contract.yaml"), "--"]
    direct, proxied = [], []
    async with (
        Client(StdioServerParameters(command=sys.executable, args=server[1:]), mode=mode) as near,
        Client(StdioServerParameters(command=sys.executable, args=proxy + server), mode=mode) as far,
    ):
        for _ in range(ROUNDS):
            direct += await timed(near)
            proxied += await timed(far)
    with lw.Lab(store=store) as lab:
        assert [row["status"] for row in lab.runs()[0].calls()] == ["ok"] * ROUNDS * CALLS
    return statistics.median(direct), statistics.median(proxied)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "echo.py").write_text(SERVER)
        (folder / "contract.yaml").write_text(CONTRACT)
        for label, mode in (("2025", "legacy"), ("2026", "auto")):
            direct, proxied = asyncio.run(compare(folder, mode))
            print(
                f"MCP proxy, {label} client: {proxied * 1e3:.2f} ms a call against {direct * 1e3:.2f} ms direct: "
                f"{proxied / direct:.2f}x (target: at most {TARGET}x)"
            )


if __name__ == "__main__":
    main()
