"""Values as the parts of messages and artifacts, and back."""

from __future__ import annotations

import codecs
import fnmatch
import hashlib
import json
import mimetypes
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

from a2a.types import Part
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message
from google.protobuf.struct_pb2 import Struct, Value

from labwarden.connect.a2a import EXTENSION
from labwarden.ledger.keys import write_durably
from labwarden.values.canonical import TAG, Json, Row, tagged, with_files
from labwarden.values.decoding import decode, plain
from labwarden.values.files import File

TEXT, JSON, BYTES = "text/plain", "application/json", "application/octet-stream"
_SAFE_INTEGER = 2**53
_DEEPEST = 24  # protobuf refuses to parse much more than this many levels of a value
_STARTS = {
    "application/gzip": b"\x1f\x8b",
    "application/pdf": b"%PDF-",
    "application/zip": b"PK",
    "image/gif": b"GIF8",
    "image/jpeg": b"\xff\xd8\xff",
    "image/png": b"\x89PNG\r\n\x1a\n",
}


class HasMetadata(Protocol):
    @property
    def metadata(self) -> Struct: ...


def _whole_numbers(value: Json) -> Json:
    """Protobuf holds every number as a double, so 3 would arrive as 3.0. It also shuffles keys."""
    if isinstance(value, dict):
        return {key: _whole_numbers(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= _SAFE_INTEGER else value


def read_struct(struct: Message) -> Json:
    try:
        return _whole_numbers(MessageToDict(struct))
    except ValueError:
        raise InvalidParamsError('JSON has no NaN or infinity. Send them as text, as in "NaN".') from None


def ours(holder: HasMetadata) -> Row:
    """What our extension says in the metadata of a message, part, task or update."""
    if EXTENSION not in holder.metadata.fields:
        return {}
    found = read_struct(holder.metadata.fields[EXTENSION])
    return found if isinstance(found, dict) else {}


def marked(**fields: object) -> Row:
    return {EXTENSION: _as_doubles({name: value for name, value in fields.items() if value is not None})}


def _as_doubles(value: Json, depth: int = 0) -> Json:
    if isinstance(value, dict | list) and depth >= _DEEPEST:
        return json.dumps(value)
    if isinstance(value, dict):
        return {_as_doubles(key): _as_doubles(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_doubles(item, depth + 1) for item in value]
    if type(value) is int and abs(value) > _SAFE_INTEGER:
        return float(value) if value.bit_length() < 1024 else str(value)
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def text_part(text: str) -> Part:
    return Part(text=_as_doubles(text), media_type=TEXT)


def data_part(value: Json) -> Part:
    """Where doubles would change the value, as with 2.0 or a 64-bit seed, its exact JSON goes along."""
    part = Part(data=ParseDict(_as_doubles(value), Value()), media_type=JSON)
    if json.dumps(read_struct(part.data), sort_keys=True) != json.dumps(value, sort_keys=True):
        part.metadata.update(marked(exact=json.dumps(value)))
    return part


def read_data(part: Part) -> Json:
    if isinstance(exact := ours(part).get("exact"), str):
        try:
            return json.loads(exact, parse_constant=str)
        except (ValueError, RecursionError):
            raise InvalidParamsError("The `exact` form of a data part is not JSON. Leave it out.") from None
    return read_struct(part.data)


def kind_of(part: Part) -> str | None:
    kind: str | None = part.WhichOneof("content")
    return kind


def text_of(parts: Iterable[Part]) -> str:
    return "\n".join(part.text for part in parts if kind_of(part) == "text")


def guess_type(name: str) -> str:
    kind, compression = mimetypes.guess_type(name)
    return "application/gzip" if compression == "gzip" else BYTES if compression else kind or BYTES


def media_type_of(part: Part) -> str:
    default = {"text": TEXT, "data": JSON}.get(kind_of(part) or "") or guess_type(part.filename)
    return part.media_type.partition(";")[0].strip().lower() or default


def is_among(media_type: str, patterns: Iterable[str]) -> bool:
    """Older clients say `text` for any text."""
    wanted = (pattern.partition(";")[0].strip().lower() for pattern in patterns)
    return any(fnmatch.fnmatchcase(media_type, one if "/" in one else f"{one}/*") for one in wanted)


def check_content(part: Part) -> None:
    """The part is what it says it is."""
    kind, media_type = kind_of(part), media_type_of(part)
    is_json = is_among(media_type, [JSON, "*/*+json"])
    if kind is None:
        raise InvalidParamsError("A part is empty. Give it `text`, `data` or `raw`.")
    if kind == "text":
        fits = is_json or is_among(media_type, ["text", "text/*"]) or media_type == "text"
    elif kind == "data":
        fits = is_json
    else:
        fits = kind == "url" or _bytes_fit(part.raw, media_type, is_json)
    if not fits:
        what = f"The file {part.filename!r}" if kind == "raw" else f"A {kind} part"
        raise ContentTypeNotSupportedError(f"{what} says that it is {media_type}, and is not. Correct its mediaType.")


def _bytes_fit(content: bytes, media_type: str, is_json: bool) -> bool:
    if is_json:
        try:
            json.loads(content)
        except (ValueError, RecursionError):
            return False
    if media_type.startswith("text/"):
        return b"\0" not in content or content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.startswith(_STARTS.get(media_type, b""))


def safe_name(name: str) -> str:
    """The last part of a name that somebody else chose."""
    last = "".join(letter for letter in name.replace("\\", "/").rpartition("/")[2] if letter.isprintable())
    return last.encode()[-200:].decode(errors="ignore").lstrip(".") or "file"


def place_for(folder: Path, part: Part) -> Path:
    return folder / hashlib.sha256(part.raw).hexdigest()[:32] / safe_name(part.filename)


def save(folder: Path, part: Part) -> File:
    write_durably(path := place_for(folder, part), part.raw)
    return File(path)


def file_part(file: File, **about: object) -> Part:
    part = Part(filename=_as_doubles(file.path.name), media_type=guess_type(file.path.name))
    part.metadata.update(marked(digest=file.digest, **about))
    return part


def without_paths(encoded: Json) -> Json:
    return with_files(
        encoded, lambda its: {"file": Path(its["path"]).name, "digest": its["digest"], "size": its["size"]}
    )


def files_in(encoded: Json) -> dict[str, File]:
    return {found["digest"]: decode(found) for found in tagged(encoded, "file")}


def to_parts(encoded: Json, attach: Callable[[File], Part]) -> list[Part]:
    """Text, a file, or data followed by the files that it names. No path of this machine goes out."""
    if isinstance(encoded, str):
        return [text_part(encoded)]
    files = [attach(file) for file in files_in(encoded).values()]
    is_one_file = isinstance(encoded, dict) and encoded.get(TAG) == "file"
    return files if is_one_file else [data_part(plain(without_paths(encoded))), *files]


def put_back(value: Json, files: dict[str, File]) -> object:
    """The reverse of what `to_parts` does with files."""
    if isinstance(value, list):
        return [put_back(item, files) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"file", "digest", "size"} and str(value["digest"]) in files:
        return files[value["digest"]]
    return {key: put_back(item, files) for key, item in value.items()}
