"""Templates, in which everything that is not ours is escaped."""

from __future__ import annotations

import functools
import operator
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from labwarden.console import wording
from labwarden.console.site import Visit
from labwarden.console.views import fields, requests
from labwarden.debug.diff import words_of
from labwarden.debug.dry_fork import NewCall
from labwarden.values.wording import visible

_FILTERS = "ago amounts by_urgency duration exact glance number on_page percent plural tally typed unit_name utc"


def url(*parts: str, **query: object) -> str:
    """`url("runs", id, at=path)`. Parameters that are None or empty are left out."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")}, True, errors="replace")
    return "/" + "/".join(quote(part, safe="", errors="replace") for part in parts) + (f"?{given}" if given else "")


def _finalize(value: object) -> object:
    if value is None:
        return ""
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _is_table(value: object) -> bool:
    if not (isinstance(value, list) and value[1:] and all(isinstance(row, dict) for row in value)):
        return False
    alike = all(row.keys() == value[0].keys() for row in value) and 0 < len(value[0]) <= 10
    return alike and all(len(wording.exact(cell)) <= 160 for row in value for cell in row.values())


def _alike(calls: list[NewCall]) -> list[tuple[tuple[str, str], list[NewCall]]]:
    """A preview's calls, by tool and reason."""
    groups: dict[tuple[str, str], list[NewCall]] = {}
    for call in calls:
        groups.setdefault((call.tool, call.why), []).append(call)
    return list(groups.items())


class _Undefined(jinja2.Undefined):
    """A record may lack a field. One of our own objects that lacks an attribute is a bug, and must not be a blank."""

    def __init__(self, *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        if type(self._undefined_obj).__module__.startswith("labwarden."):
            self._fail_with_undefined_error()


@functools.cache
def load_templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("labwarden.console"),
        autoescape=True,
        undefined=_Undefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {name: getattr(wording, name) for name in _FILTERS.split()}
    environment.filters |= {"alike": _alike, "words": words_of}
    environment.tests |= {"table": _is_table, "holds": operator.contains}
    environment.globals |= {"url": url, "fields": fields, "requests": requests}
    return environment


def render(visit: Visit, template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    text = load_templates().get_template(f"{template}.html").render(visit=visit, pulse=visit.pulse, **values)
    return HTMLResponse(text, status)


def render_alone(template: str, status: int = 200, **values: object) -> HTMLResponse:
    """With no lab behind it, for somebody who is not signed in."""
    return HTMLResponse(load_templates().get_template(f"{template}.html").render(**values), status)


def render_error(request: Request, status: int, message: str) -> HTMLResponse:
    if visit := getattr(request.state, "visit", None):
        return render(visit, "error", status, message=message)
    return render_alone("error", status, message=message)
