"""worker, backup, store, key."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import Reason, StoreOption, open_lab, subcommands
from labwarden.cli.output import print_json, say, show, show_table, wants_json, warn
from labwarden.errors import BadInput

if TYPE_CHECKING:
    from labwarden.values.canonical import Row

app = typer.Typer()
store_app = subcommands(app, "store", "See, move and configure the lab's store.")
key_app = subcommands(app, "key", "The keys with which hosts sign the ledger.")


@app.command()
def worker(
    files: Annotated[list[str], typer.Argument(metavar="FILE.py...", help="The only workflow code that it runs.")],
    concurrency: Annotated[int, typer.Option(metavar="N", help="Runs in memory at once.")] = 32,
    port: Annotated[int | None, typer.Option(metavar="N", help="Serve /health and /metrics. 0 picks a port.")] = None,
    host: Annotated[str, typer.Option(help="The address to serve them on.")] = "127.0.0.1",
    patience: Annotated[str, typer.Option(metavar="TIME", help="Silent for this long, it is replaced.")] = "15s",
    grace: Annotated[str, typer.Option(metavar="TIME", help="On SIGTERM, computations get this long.")] = "20s",
) -> None:
    """Drive queued, decided and cut-off runs until SIGTERM."""
    lab = open_lab()
    report = lab.work(*files, concurrency=concurrency, patience=patience, grace=grace, host=host, port=port)
    if wants_json():
        print_json(report)


def _report(copied: Row, advice: str) -> None:
    if copied["missing"]:
        warn(f"{copied['missing']} large value(s) were missing already. `labwarden verify` lists them.")
    done = f"Copied and verified {copied['records']} records of {copied['runs']} run(s) in {copied['store']}."
    show({"ok": True, **copied}, f"{done}\n{advice}")


@app.command()
def backup(
    folder: Annotated[str | None, typer.Argument(metavar="FOLDER", help="A new or empty folder.")] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FOLDER", help="The same as FOLDER.")] = None,
    keys: Annotated[bool, typer.Option(help="Include this host's signing key and secrets.")] = True,
) -> None:
    """Copy the lab to a folder that is itself a store. Runs may be live."""
    if not (folder := folder or output):
        raise BadInput("Name a folder for the backup, as in: labwarden backup backups/monday")
    note = "It holds the signing key and secrets, so keep it private." if keys else "It holds no private key or secret."
    _report(open_lab().backup(folder, keys=keys), note)


@store_app.command()
def copy(
    places: Annotated[list[str], typer.Argument(metavar="[FROM] TO", help="Folders or PostgreSQL URLs.")],
    store: StoreOption = None,
) -> None:
    """Move the lab to a new store. The old one is left as it is."""
    from labwarden.public import Lab

    if len(places) > (1 if store else 2):
        raise BadInput("Name one store to copy from, and one to copy to.")
    copied = Lab(store=places[0] if len(places) == 2 else store).store.copy(places[-1])
    if copied["unfinished"]:
        warn(
            f"{copied['unfinished']} unfinished run(s) are now in both stores. "
            "Run `labwarden stop` on the old one, so that none can act twice."
        )
    _report(copied, "Set LABWARDEN_STORE to the new store to use it.")


@store_app.command()
def info() -> None:
    """Where the lab, its artifacts and this host's keys are."""
    about = open_lab().store.info()
    show(about, "\n".join(f"{name:10} {value}" for name, value in about.items()))


@store_app.command()
def artifacts(
    place: Annotated[str, typer.Argument(metavar="FOLDER|URL", help="Every host must be able to reach it.")],
) -> None:
    """Keep values over 1 MB in a folder, or at an fsspec URL such as s3://bucket/lab."""
    place = open_lab().store.artifacts(place)
    show({"artifacts": place}, f"Values over 1 MB now go to {place}.")


@key_app.command("list")
def list_keys() -> None:
    """Every key that has signed for the lab."""
    keys, columns = open_lab().keys.list(), ("key", "host", "added", "by", "sponsor", "retired", "revoked")
    show_table(keys, columns, ([key[name] or "" for name in columns] for key in keys))


@key_app.command("show")
def show_key() -> None:
    """This host's public key, and whether the lab trusts it."""
    key = open_lab().keys.show()
    if wants_json() or key["trusted"]:
        show(key, f"This host signs with key {key['key']} ({key['public_key']}).")
    else:
        say("The lab does not trust this host's key. On a host that it trusts, run:")
        say(f"  labwarden key add {key['public_key']} --host {key['host']}")


@key_app.command()
def add(
    public_key: Annotated[str, typer.Argument(metavar="KEY", help="As `key show` prints it, or a PEM file.")],
    host: Annotated[str | None, typer.Option(metavar="NAME", help="Whose it is, for the record.")] = None,
) -> None:
    """Trust another host's key. That host can then sign anything in the lab's name."""
    key = open_lab().keys.add(public_key, host=host)
    show({"key": key}, f"The lab now trusts key {key}.")


@key_app.command()
def rotate() -> None:
    """Replace this host's key. What the old one signed still verifies."""
    lab = open_lab()
    key, public = lab.keys.rotate(), lab.store.folder / "public.pem"
    done = f"This host now signs with key {key}. Restart its workers and servers, and make a new backup."
    show({"key": key}, f"{done}\nServices that check credentials need the new {public}.")


@key_app.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="KEY", help="Its id, as `key list` shows it.")], reason: Reason = None
) -> None:
    """Shut out the key of a lost or retired host, for good. What it has signed still verifies."""
    lab = open_lab()
    revoked = lab.keys.revoke(key, reason=reason)
    if wants_json():
        return print_json(revoked)
    say(f"Key {revoked['key']} can sign nothing more.")
    for other in lab.keys.list():
        if other["sponsor"] == revoked["key"] and not other["revoked"]:
            say(f"It signed in key {other['key']} ({other['host'] or 'no host named'}), which is still trusted.")
    return say(f"Give the new {lab.store.folder / 'public.pem'} to referees, and to services that check credentials.")
