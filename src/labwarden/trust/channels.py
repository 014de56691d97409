"""Where notifications go. An address may name secrets as `${NAME}`, since the contract's text is recorded."""

from __future__ import annotations

import base64
import contextlib
import logging
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from labwarden.ledger.store import Store
from labwarden.trust.credentials import sign_webhook
from labwarden.trust.secrets import find_secret
from labwarden.values.canonical import Row, stored_text

SECRET = re.compile(r"\$\{(\w[\w.-]*)\}", re.ASCII)
_PATIENCE = 10  # seconds for a receiver to answer
# Most Apprise services keep a token in the host or the path. These do not.
_PLAIN_SERVICES = {"json", "xml", "form", "mailto", "ntfy", "mqtt", "syslog", "dbus", "gnome", "macosx", "windows"}
_PRIVATE_FIELD = re.compile(r"pass|token|key|secret|auth|sig", re.IGNORECASE)
_listening = threading.Lock()
_CAUSES = {
    r"Socket Exception: \((53[045]),": "the mail server refused the login ({})",
    r"Socket Exception: .*\(([45]\d\d), b": "the mail server answered {}",
    r"CERTIFICATE_VERIFY_FAILED": "the server's certificate is not trusted",
    r"STARTTLS extension not supported": "the mail server does not offer TLS on this port",
    r"error=(\d{3})\b": "the service answered {}",
}


class Undelivered(Exception):
    """Its message is recorded, so it never holds the address."""


def check_address(address: str, is_webhook: bool) -> str:
    if SECRET.fullmatch(address):
        return address
    mark = "lwsecret"
    try:
        parts = urlsplit(SECRET.sub(mark, address))
    except ValueError:
        parts = urlsplit("")
    if "://" not in address or not parts.scheme or (is_webhook and parts.scheme not in ("http", "https")):
        example = "https://hooks.example/lab" if is_webhook else "mailtos://me:${MAIL_PASSWORD}@example.org"
        raise ValueError(f"give a URL, such as {example}, or the name of a secret that holds one, as ${{NAME}}")
    private = [parts.password, *(value for name, value in parse_qsl(parts.query) if _PRIVATE_FIELD.search(name))]
    is_plain = is_webhook or not {parts.scheme, parts.scheme.removesuffix("s")}.isdisjoint(_PLAIN_SERVICES)
    if any(value and mark not in value for value in private) or not (is_plain or SECRET.search(address)):
        raise ValueError(
            "this URL holds a password or token, and the contract's text goes in the ledger. "
            "Keep it with `labwarden secret set NAME`, and write ${NAME} in its place"
        )
    return address


def check_email(address: str) -> str:
    if not re.fullmatch(r"[\w.+'-]+@[\w-]+(\.[\w-]+)+", address):
        raise ValueError(f"{address!r} is not an email address")
    return address


def no_mail_channel(address: str) -> str:
    return f"the contract has no mail channel for {address}. Allow it under `notify:` with `form_recipients:`"


def _fill_in(address: str, folder: Path) -> str:
    def value_of(match: re.Match[str]) -> str:
        if (value := find_secret(folder, match[1])) is None:
            raise Undelivered(f"the secret {match[1]} is not set; run `labwarden secret set {match[1]}`")
        before, after = address[: match.start()], address[match.end() :]
        is_password = before.endswith(":") and after.startswith("@")
        return quote(value, safe="") if is_password or ("?" in before and before.endswith("=")) else value

    return SECRET.sub(value_of, address)


def _post(store: Store, url: str, message: Row) -> None:
    import urllib.error
    import urllib.request

    class NoRedirects(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *given: object, **named: object) -> None:
            return None

    parts, body = urlsplit(url), stored_text(message)
    if parts.scheme not in ("http", "https"):
        raise Undelivered("a webhook's URL starts with https:// or http://")
    headers = {"Content-Type": "application/json", **sign_webhook(store.signer, message["id"], body)}
    if parts.username is not None:
        login = unquote(f"{parts.username}:{parts.password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    target = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    request = urllib.request.Request(target, body.encode(), headers)
    try:
        urllib.request.build_opener(NoRedirects).open(request, timeout=_PATIENCE).close()
    except urllib.error.HTTPError as error:
        error.close()
        raise Undelivered(f"the receiver answered {error.code}") from None
    except urllib.error.URLError as error:
        raise Undelivered(f"the receiver cannot be reached ({type(error.reason).__name__})") from None


def _mail_to(url: str, address: str) -> Row:
    """The channel's mail account, with this one recipient in place of its own."""
    from apprise.plugins.email import NotifyEmail

    settings = url.startswith("mailto") and NotifyEmail.parse_url(url)  # type: ignore[no-untyped-call]
    if not settings:
        raise Undelivered("`form_recipients:` needs a mailto:// or mailtos:// URL")
    return {**settings, "targets": [address], "cc": None, "bcc": None}


def _through_apprise(url: str, message: Row, to: str | None) -> None:
    try:
        import apprise
    except ImportError:
        raise Undelivered("Apprise is not installed; install labwarden's `notify` extra") from None
    sender = apprise.Apprise()
    if not sender.add(_mail_to(url, to) if to else url):
        raise Undelivered("Apprise does not understand this URL")
    kind = apprise.NotifyType.WARNING if "alarm" in message["topics"] else apprise.NotifyType.INFO
    with _apprise_log() as said:
        is_sent = sender.notify(message["text"], message["title"], kind, apprise.NotifyFormat.TEXT)
    if not is_sent:
        raise Undelivered(_cause("\n".join(said)))


@contextlib.contextmanager
def _apprise_log() -> Iterator[list[str]]:
    """Apprise says why it failed only in its debug log. That holds passwords, so no handler may see more of it."""
    logger, said = logging.getLogger("apprise"), list[str]()
    with _listening:
        level, shown = logger.level, logger.getEffectiveLevel()

        def keep(record: logging.LogRecord) -> bool:
            said.append(record.getMessage())
            return record.levelno >= shown

        logger.addFilter(keep)
        logger.setLevel(min(shown, logging.DEBUG))
        try:
            yield said
        finally:
            logger.setLevel(level)
            logger.removeFilter(keep)


def _cause(log: str) -> str:
    """The cause goes in the ledger, so it is given in our own words."""
    for pattern, cause in _CAUSES.items():
        if found := re.search(pattern, log):
            return cause.format(*found.groups())
    return "the service refused it or cannot be reached"


def send(store: Store, channel: Row, message: Row) -> None:
    try:
        url = _fill_in(channel["webhook"] or channel["apprise"], store.folder)
        _post(store, url, message) if channel["webhook"] else _through_apprise(url, message, channel.get("to"))
    except Undelivered:
        raise
    except Exception as error:  # its own message may quote the URL
        raise Undelivered(f"sending failed ({type(error).__name__})") from None
