"""Where a PostgreSQL lab is: its URL, which may hold a password, and this host's folder for it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from labwarden.errors import BadInput

POSTGRES = ("postgresql", "postgres")
_USER_PASSWORD = re.compile(r"(://[^:/@]*):(.*)@", re.DOTALL)  # greedy, for a password with a stray @ or /
_PASSWORD_OPTION = re.compile(r"(password\s*=)[^&]*", re.IGNORECASE)


def without_password(text: str) -> str:
    return _PASSWORD_OPTION.sub(r"\1***", _USER_PASSWORD.sub(r"\1:***@", text))


def home() -> Path:
    """Holds one folder for each PostgreSQL lab that this account uses."""
    data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share") / "labwarden"
    return Path(os.environ.get("LABWARDEN_HOME") or data).expanduser().absolute()


@dataclass(frozen=True)
class Address:
    #: The URL as libpq takes it.
    url: str = field(repr=False)
    schema: str
    shown: str

    @classmethod
    def parse(cls, location: str) -> Address:
        shown = without_password(location)
        scheme, _, rest = location.partition("://")
        if scheme.lower().partition("+")[0] not in POSTGRES:  # SQLAlchemy's URLs name a driver after a +
            raise BadInput(f"{shown} is not a store. Give a folder, or a URL such as postgresql://host/database.")
        # libpq would read the rest of such a password as a host, and then try that host and print its name.
        if (found := _USER_PASSWORD.search(location)) and re.search(r"[@/?]|%(?![0-9a-fA-F]{2})", found[2]):
            raise BadInput(
                f"The URL {shown} is ambiguous. In a password or an option, write @ as %40, / as %2F, ? as %3F "
                "and % as %25. Or leave the password out, and keep it in ~/.pgpass."
            )
        base, _, query = rest.partition("?")
        options, schema = [], "labwarden"
        for option in filter(None, query.split("&")):
            if option.startswith("schema="):
                schema = unquote(option.removeprefix("schema="))
            else:
                options.append(option)
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,49}", schema) or schema.startswith("pg_"):
            raise BadInput(f"{schema!r} is not a name for a schema. Use up to 50 small letters, digits and _.")
        return cls(f"postgresql://{base}" + ("?" + "&".join(options) if options else ""), schema, shown)
