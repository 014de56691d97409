"""A remote call's arguments as parts, and its artifacts as a value, each held to the card's schema."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

import httpx
from a2a.types import Part
from a2a.utils.errors import A2AError

from labwarden.connect.a2a import parts
from labwarden.connect.a2a.client.failures import BadResult, NotAccepted
from labwarden.connect.a2a.client.provider import Provider
from labwarden.ledger.kinds.parts import Mixed
from labwarden.trust.actions import Schema, unit_of
from labwarden.trust.edits import schema_problem
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode
from labwarden.values.files import File


def misfit(value: Json, schema: Schema) -> str | None:
    try:
        return schema_problem(value, schema)
    except Exception as error:  # the schema is a stranger's, and jsonschema raises many things for a broken one
        return f"the schema on the card cannot be used ({type(error).__name__})"


def _as_named(value: object) -> object:
    """A schema describes a file as text."""
    if isinstance(value, dict):
        return {key: _as_named(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_named(item) for item in value]
    return value.path.name if isinstance(value, File) else value


def request_parts(values: Mixed, own: Schema, skill: Row, url: str) -> list[Part]:
    """`own` is the tool's schema, whose units go with the numbers in case the provider works in others."""
    schema, data, named, sent = skill["input_schema"], {}, {}, []
    for name, value in values.items():
        files = value if isinstance(value, list) else [value]
        if files and all(isinstance(file, File) for file in files):
            sent += [_upload(file, name) for file in files]
            named[name] = _as_named(value)
        elif parts.files_in(encode(value)):
            raise NotAccepted(f"{name} holds a file among other things. Give each file an argument of its own.")
        elif name == "text" and isinstance(value, str) and name not in schema.get("properties", ()):
            sent.append(parts.text_part(value))
            schema = {key: rule for key, rule in schema.items() if key != "required"}  # the text may fill one
        elif (
            isinstance(value, int | float)
            and (unit := unit_of(own, name))
            and unit_of(schema, name) not in (None, unit)
        ):
            data[name] = f"{float(value)!r} {unit}"
        else:
            data[name] = plain(encode(value))
    if problem := misfit(data | named, schema):
        raise NotAccepted(f"The arguments do not fit {skill.get('id')} at {url}: {problem}. Nothing was sent.")
    return [parts.data_part(data), *sent] if data or not sent else sent


def _upload(file: File, argument: str) -> Part:
    if not file.path.is_file() or file.state() != "intact":
        raise NotAccepted(f"{file} is a folder, or has changed since the call was made. Nothing was sent.")
    part = parts.file_part(file, argument=argument)
    part.raw = file.read_bytes()
    return part


async def _download(http: httpx.AsyncClient, part: Part, folder: Path) -> File:
    path = folder / hashlib.sha256(part.url.encode()).hexdigest()[:32] / parts.safe_name(part.filename)
    path.parent.mkdir(parents=True, exist_ok=True)
    async with http.stream("GET", part.url) as response:
        if not response.is_success:
            raise BadResult(f"The provider answers {response.status_code} for its file {part.filename!r}.")
        with path.open("wb") as stream:
            async for chunk in response.aiter_bytes():
                stream.write(chunk)
    return File(path)


async def read_value(content: Iterable[Part], provider: Provider, http: httpx.AsyncClient, folder: Path) -> object:
    """One value, or a list of several. Files land in `folder`; an address on another server is only passed on."""
    values: list[Json] = []
    files: dict[str, File] = {}
    try:
        for part in content:
            parts.check_content(part)
            kind = parts.kind_of(part)
            if kind == "text" and values and type(values[-1]) is _Text:
                values[-1] = _Text(values[-1] + part.text)  # it was streamed in pieces
            elif kind in ("text", "data"):
                values.append(_Text(part.text) if kind == "text" else parts.read_data(part))
            elif kind == "url" and not provider.is_own(part.url):
                values.append({"url": part.url, "filename": part.filename, "media_type": part.media_type})
            else:
                file = parts.save(folder, part) if kind == "raw" else await _download(http, part, folder)
                if parts.ours(part).get("digest", file.digest) != file.digest:
                    raise BadResult(f"The file {part.filename!r} from {provider.url} does not match its digest.")
                values.append(files.setdefault(file.digest, file))
    except A2AError as error:
        raise BadResult(f"What {provider.url} returned is refused: {error.message}") from None
    values = [str(value) if type(value) is _Text else parts.put_back(value, files) for value in values]
    placed = {digest for value in values if not isinstance(value, File) for digest in parts.files_in(encode(value))}
    values = [value for value in values if not (isinstance(value, File) and value.digest in placed)]
    return values[0] if len(values) == 1 else values or None


class _Text(str):
    """From a text part, as opposed to a data part that holds a string."""


def check_result(value: object, skill: Row, url: str) -> object:
    if problem := misfit(_as_named(value), skill["output_schema"]):
        raise BadResult(f"The result from {url} does not fit the schema on its card: {problem}.")
    return value
