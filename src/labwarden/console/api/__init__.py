"""`Lab` methods over HTTP, one module a group. docs/http-api.md lists the routes."""

from __future__ import annotations

import dataclasses
import json

from fastapi import Response
from pydantic import BaseModel, ConfigDict


class Body(BaseModel):
    """A misspelt field is an error, since ignoring `edit` or `shown` would approve the wrong thing."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Why(Body):
    reason: str | None = None


def _plain(value: object) -> object:
    if hasattr(value, "to_json"):
        return value.to_json()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return vars(value)
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    return sorted(value) if isinstance(value, set | frozenset) else str(value)


def reply(value: object = None) -> Response:
    """What a `Lab` method gave, as JSON."""
    return Response(json.dumps({"ok": True} if value is None else value, default=_plain), media_type="application/json")
