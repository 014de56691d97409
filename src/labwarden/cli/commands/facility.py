"""worker, backup, store, key."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from labwarden.cli.common import (
    AsJson,
    Reason,
    StoreOption,
    keep_stdout_for_json,
    open_lab,
    print_json,
    print_table,
    say,
    warn,
)
from labwarden.errors import BadInput

app = typer.Typer()
store_app = typer.Typer(help="See, move and configure the lab's store.", no_args_is_help=True)
key_app = typer.Typer(help="The keys with which hosts sign the ledger.", no_args_is_help=True)
app.add_typer(store_app, name="store")
app.add_typer(key_app, name="key")


@app.command()
def worker(
    files: Annotated[list[str], typer.Argument(metavar="FILE.py...", help="The only workflow code that it runs.")],
    concurrency: Annotated[int, typer.Option(metavar="N", help="Runs in memory at once.")] = 32,
    port: Annotated[int | None, typer.Option(metavar="N", help="Serve /health and /metrics. 0 picks a port.")] = None,
    host: Annotated[str, typer.Option(help="The address to serve them on.")] = "127.0.0.1",
    patience: Annotated[str, typer.Option(metavar="TIME", help="Silent for this long, it is replaced.")] = "15s",
    grace: Annotated[str, typer.Option(metavar="TIME", help="On SIGTERM, computations get this long.")] = "20s",
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Drive queued, decided and cut-off runs until SIGTERM."""
    keep_stdout_for_json(as_json)
    lab = open_lab(store)
    report = lab.work(*files, concurrency=concurrency, patience=patience, grace=grace, host=host, port=port)
    if as_json:
        print_json(report)


def _report(copied: dict[str, Any], as_json: bool, *advice: str) -> None:
    if copied["missing"]:
        warn(f"{copied['missing']} large value(s) were missing already. `labwarden verify` lists them.")
    if as_json:
        return print_json({"ok": True, **copied})
    say(f"Copied and verified {copied['records']} records of {copied['runs']} run(s) in {copied['store']}.")
    return say("\n".join(advice))


@app.command()
def backup(
    folder: Annotated[str | None, typer.Argument(metavar="FOLDER", help="A new or empty folder.")] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FOLDER", help="The same as FOLDER.")] = None,
    keys: Annotated[bool, typer.Option(help="Include this host's signing key and secrets.")] = True,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Copy the lab to a folder that is itself a store. Runs may be live."""
    if not (folder := folder or output):
        raise BadInput("Name a folder for the backup, as in: labwarden backup backups/monday")
    note = "It holds the signing key and secrets, so keep it private." if keys else "It holds no private key or secret."
    _report(open_lab(store).backup(folder, keys=keys), as_json, note)


@store_app.command()
def copy(
    places: Annotated[list[str], typer.Argument(metavar="[FROM] TO", help="Folders or PostgreSQL URLs.")],
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Move the lab to a new store. The old one is left as it is."""
    if len(places) > (1 if store else 2):
        raise BadInput("Name one store to copy from, and one to copy to.")
    copied = open_lab(places[0] if len(places) == 2 else store).store.copy(places[-1])
    if copied["unfinished"]:
        warn(
            f"{copied['unfinished']} unfinished run(s) are now in both stores. "
            "Run `labwarden stop` on the old one, so that none can act twice."
        )
    _report(copied, as_json, "Set LABWARDEN_STORE to the new store to use it.")


@store_app.command()
def info(store: StoreOption = None, as_json: AsJson = False) -> None:
    """Where the lab, its artifacts and this host's keys are."""
    about = open_lab(store).store.info()
    print_json(about) if as_json else say("\n".join(f"{name:10} {value}" for name, value in about.items()))


@store_app.command()
def artifacts(
    place: Annotated[str, typer.Argument(metavar="FOLDER|URL", help="Every host must be able to reach it.")],
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Keep values over 1 MB in a folder, or at an fsspec URL such as s3://bucket/lab."""
    place = open_lab(store).store.artifacts(place)
    print_json({"artifacts": place}) if as_json else say(f"Values over 1 MB now go to {place}.")


@key_app.command("list")
def list_keys(store: StoreOption = None, as_json: AsJson = False) -> None:
    """Every key that has signed for the lab."""
    keys, columns = open_lab(store).keys.list(), ("key", "host", "added", "by", "sponsor", "retired", "revoked")
    print_json(keys) if as_json else print_table(columns, ([key[name] or "" for name in columns] for key in keys))


@key_app.command()
def show(store: StoreOption = None, as_json: AsJson = False) -> None:
    """This host's public key, and whether the lab trusts it."""
    key = open_lab(store).keys.show()
    if as_json:
        print_json(key)
    elif key["trusted"]:
        say(f"This host signs with key {key['key']} ({key['public_key']}).")
    else:
        say("The lab does not trust this host's key. On a host that it trusts, run:")
        say(f"  labwarden key add {key['public_key']} --host {key['host']}")


@key_app.command()
def add(
    public_key: Annotated[str, typer.Argument(metavar="KEY", help="As `key show` prints it, or a PEM file.")],
    host: Annotated[str | None, typer.Option(metavar="NAME", help="Whose it is, for the record.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Trust another host's key. That host can then sign anything in the lab's name."""
    key = open_lab(store).keys.add(public_key, host=host)
    print_json({"key": key}) if as_json else say(f"The lab now trusts key {key}.")


@key_app.command()
def rotate(store: StoreOption = None, as_json: AsJson = False) -> None:
    """Replace this host's key. What the old one signed still verifies."""
    lab = open_lab(store)
    key, public = lab.keys.rotate(), lab.store.folder / "public.pem"
    if as_json:
        print_json({"key": key})
    else:
        say(f"This host now signs with key {key}. Restart its workers and servers, and make a new backup.")
        say(f"Services that check credentials need the new {public}.")


@key_app.command()
def revoke(
    key: Annotated[str, typer.Argument(metavar="KEY", help="Its id, as `key list` shows it.")],
    reason: Reason = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Shut out the key of a lost or retired host, for good. What it has signed still verifies."""
    lab = open_lab(store)
    revoked = lab.keys.revoke(key, reason=reason)
    if as_json:
        return print_json(revoked)
    say(f"Key {revoked['key']} can sign nothing more.")
    for other in lab.keys.list():
        if other["sponsor"] == revoked["key"] and not other["revoked"]:
            say(f"It signed in key {other['key']} ({other['host'] or 'no host named'}), which is still trusted.")
    return say(f"Give the new {lab.store.folder / 'public.pem'} to referees, and to services that check credentials.")
