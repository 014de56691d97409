"""Commands that put the gate between an MCP client and a server."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from labwarden.cli.common import open_lab, subcommands
from labwarden.cli.output import show, write_file
from labwarden.errors import BadInput

app = typer.Typer()
mcp = subcommands(app, "mcp", "Supervise an MCP client, such as a coding agent.")

Server = Annotated[list[str] | None, typer.Argument(metavar="-- COMMAND", help="The server: a command, or a URL.")]
AgentName = Annotated[str, typer.Option("--agent", help="The client's name in the contract and the ledger.")]
Headers = Annotated[list[str] | None, typer.Option("--header", help="'NAME: VALUE', for a server with a URL.")]


def _read_headers(given: list[str] | None) -> dict[str, str]:
    if not all(":" in header for header in given or ()):
        raise BadInput("--header takes a name and a value, as in --header 'Authorization: Bearer TOKEN'.")
    return {name.strip(): value.strip() for name, _, value in (header.partition(":") for header in given or ())}


@mcp.command()
def proxy(
    server: Server = None,
    contract: Annotated[str | None, typer.Option(help="With none, every tool call asks a person.")] = None,
    agent: AgentName = "client",
    campaign: Annotated[str | None, typer.Option(help="Share a budget between sessions.")] = None,
    hold: Annotated[float, typer.Option(help="Seconds that a call waits for a person before 'pending'.")] = 45,
    header: Headers = None,
    port: Annotated[int | None, typer.Option(help="Serve HTTP on this loopback port, instead of stdio.")] = None,
    auth: Annotated[bool, typer.Option(help="With --port, require LABWARDEN_TOKEN of the client.")] = True,
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Has no effect: stdout always holds JSON only.")] = False,
) -> None:
    """Put the contract, approvals and ledger between an MCP client and a server."""
    headers, lab = _read_headers(header), open_lab(contract)
    lab.mcp.proxy(server or [], agent=agent, campaign=campaign, hold=hold, headers=headers, port=port, auth=auth)


@mcp.command()
def draft(
    server: Server = None,
    output: Annotated[Path | None, typer.Option(help="Write it to this new file.")] = None,
    agent: AgentName = "client",
    header: Headers = None,
) -> None:
    """Draft a contract from a server's list of tools."""
    drafted = open_lab().mcp.draft(server or [], agent=agent, headers=_read_headers(header))
    if output is not None:
        write_file(output, drafted["contract"], overwrite=False)
    done = f"Drafted {output} for {len(drafted['tools'])} tools. Review it, then give it to `mcp proxy --contract`."
    show(drafted, done if output else drafted["contract"].rstrip())
