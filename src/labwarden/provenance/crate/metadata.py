"""The RO-Crate 1.1 description of an exported run, as a Process Run Crate."""

from __future__ import annotations

import mimetypes
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import quote

from labwarden.ledger.records import timestamp
from labwarden.provenance.account import Account, as_bytes, as_json
from labwarden.values.canonical import Row

METADATA = "ro-crate-metadata.json"
PREVIEW = "ro-crate-preview.html"
_PROFILE = "https://w3id.org/ro/wfrun/process/0.5"
_SCHEMA = "http://schema.org/"
_NOT_IN_SCHEMA = {"File": f"{_SCHEMA}MediaObject", "conformsTo": "http://purl.org/dc/terms/conformsTo"}
_STATES = {"ok": "Completed", "completed": "Completed", "running": "Active", "waiting": "Potential"}
_STATES |= dict.fromkeys(("paused", "in-doubt", "interrupted"), "Active")
_MARKS = {
    "rehearsed": "REHEARSED: a stand-in ran, and nothing happened in the world.",
    "edited": "EDITED: its arguments or its result are not the agent's and the tool's own.",
    "set": "A fork set its arguments.",
    "reused": "Reused from an ancestor.",
}
_LONGEST_VALUE = 2000
_MEDIA = {".jsonl": "application/jsonl", ".yaml": "application/yaml", ".pem": "application/x-pem-file"}


@dataclass
class Artifact:
    """A file or folder that a call was given or made. `place` is where the crate has it, if it does."""

    path: str
    digest: str
    size: int
    place: str | None = None
    left_out: str | None = None


def _link(identifier: str) -> Row:
    return {"@id": identifier}


def _local(*parts: str) -> str:
    return "#" + quote(as_bytes("/".join(parts)))


def _time(at: float | None) -> str | None:
    return None if at is None else timestamp(at).replace("Z", "+00:00")


class _Graph:
    def __init__(self, account: Account) -> None:
        self._account = account
        self.entities: dict[str, Row] = {}
        self.actions: list[Row] = []

    def add(self, identifier: str, kind: str, /, **properties: object) -> Row:
        given = {name: value for name, value in properties.items() if value not in (None, [])}
        self.entities.setdefault(identifier, {"@id": identifier, "@type": kind}).update(given)
        return _link(identifier)

    def _software(self, kind: str, name: str, version: str | None) -> Row:
        return self.add(_local(kind, name, version or ""), "SoftwareApplication", name=name, softwareVersion=version)

    def party(self, name: str, is_person: bool) -> Row:
        return (
            self.add(_local("person", name), "Person", name=name) if is_person else self._software("agent", name, None)
        )

    def _values(self, action: str, side: str, values: Mapping[str, object]) -> list[Row]:
        links = []
        for name, value in values.items():
            text = value if isinstance(value, str | int | float) else as_json(value)
            if isinstance(text, str) and len(text) > _LONGEST_VALUE:
                text = f"{text[:_LONGEST_VALUE]}… (cut; the ledger has all {len(text)} characters)"
            links.append(self.add(_local(action, side, name), "PropertyValue", name=name, value=text))
        return links

    def _action(self, identifier: str, kind: str, status: str, error: str | None, **properties: object) -> Row:
        state = _STATES.get(status, "Failed")
        error = (error or status) if state == "Failed" else None
        link = self.add(identifier, kind, actionStatus=f"{_SCHEMA}{state}ActionStatus", error=error, **properties)
        self.actions.append(link)
        return link

    def add_run(self) -> None:
        run = self._account.run
        self._action(
            _local("run", run["id"]),
            "CreateAction",
            run["status"],
            run["error"],
            name=f"Run {run['id']} of {run['agent']}",
            description=f"Campaign {run['campaign']}" + (f"; a fork of run {run['parent']}" if run["parent"] else ""),
            instrument=self._software("agent", run["agent"], run["version"]),
            agent=self.party(run["by"], run["via"] != "rule"),
            startTime=_time(run["started"]),
            endTime=_time(run["ended"]),
            object=self._values("run", "input", run["input"]),
            result=self._values("run", "output", {"result": run["result"]} if run["status"] == "completed" else {}),
        )

    def add_call(self, call: Row, given: list[Row], made: list[Row]) -> None:
        run, path = self._account.run, call["path"]
        said = [f"Called by the agent {call['agent']}.", call["reason"]]
        said += [_MARKS.get(mark, mark.upper() + ".") for mark in call["marks"]]
        said += [f"Its outcome: {call['outcome']}."] * (call["outcome"] not in ("ok", "rehearsed"))
        self._action(
            _local("call", path),
            "CreateAction",
            call["status"],
            call["error"],
            name=f"{call['label']}: {path}" if call["label"] else path,
            description=" ".join(filter(None, said)),
            instrument=self._software(call["kind"], call["tool"], call["version"]),
            agent=self.party(run["by"], run["via"] != "rule"),
            startTime=_time(call["started"]),
            endTime=_time(call["ended"]),
            object=self._values(path, "input", call["args"]) + given,
            result=self._values(path, "output", {"result": call["result"]} if call["outputs_digest"] else {}) + made,
        )

    def add_decisions(self, request: Row) -> None:
        call = _local("call", request["path"])
        for decision in request["decisions"]:
            self._action(
                _local("decision", decision["record"]),
                {"approve": "AuthorizeAction", "deny": "RejectAction"}.get(decision["verdict"], "ReplyAction"),
                "ok",
                None,
                name=f"{decision['verdict']}: {request['kind']} of {request['path']} in run {request['run']}",
                description=decision["reason"],
                agent=self.party(decision["by"], decision["via"] != "review"),
                endTime=_time(decision["at"]),
                object=_link(call) if call in self.entities else None,
            )

    def add_artifact(self, artifact: Artifact) -> Row:
        about = {"name": artifact.path.rpartition("/")[2], "identifier": artifact.digest}
        if artifact.place is None:
            said = f"{artifact.path} ({artifact.size} bytes) is not in this crate: {artifact.left_out}."
            return self.add(_local("file", artifact.digest), "CreativeWork", description=said, **about)
        return self.add_file(artifact.place, f"Recorded as {artifact.path}", contentSize=str(artifact.size), **about)

    def add_file(self, place: str, description: str, **more: object) -> Row:
        if place.endswith("/"):
            return self.add(quote(as_bytes(place)), "Dataset", description=description, **more)
        media = _MEDIA.get("." + place.rpartition(".")[2]) or mimetypes.guess_type(place)[0]
        about = {"name": place, "encodingFormat": media or "application/octet-stream", **more}
        return self.add(quote(as_bytes(place)), "File", description=description, **about)


def _context(entities: Iterable[Row]) -> dict[str, str]:
    """The terms that are used, spelt out as RO-Crate defines them, so that the crate can be read with no network."""
    terms = {term for entity in entities for term in (*entity, entity["@type"]) if not term.startswith("@")}
    return {term: _NOT_IN_SCHEMA.get(term, _SCHEMA + term) for term in sorted(terms)}


def write_metadata(
    account: Account,
    files: Mapping[str, str],
    artifacts: Iterable[tuple[str, str, Artifact]],
    license: str | None,
) -> bytes:
    """`files` describes each file by its place. An artifact comes with its call's path, and `args` or `result`."""
    graph, run = _Graph(account), account.run
    graph.add(METADATA, "CreativeWork", about=_link("./"), conformsTo=_link("https://w3id.org/ro/crate/1.1"))
    graph.add("./", "Dataset")
    graph.add(PREVIEW, "CreativeWork", about=_link("./"))
    parts = {place: graph.add_file(place, description) for place, description in files.items()}
    links = defaultdict[tuple[str, str], list[Row]](list)
    for path, side, artifact in artifacts:
        links[path, side].append(link := graph.add_artifact(artifact))
        parts |= {artifact.place: link} if artifact.place else {}
    graph.add_run()
    for call in account.calls:
        graph.add_call(call, links[call["path"], "args"], links[call["path"], "result"])
    for request in account.requests:
        graph.add_decisions(request)
    terms = license if license and "://" in license else "#license"
    graph.add(
        "./",
        "Dataset",
        name=f"Run {run['id']} of {run['agent']}",
        description=f"The signed record of a labwarden run ({run['status']}). Check it with `labwarden verify`.",
        datePublished=_time(time.time()),
        license=graph.add(terms, "CreativeWork", name=license or "No licence was given: ask the lab."),
        conformsTo=graph.add(_PROFILE, "CreativeWork", name="Process Run Crate", version="0.5"),
        author=graph.party(run["by"], True) if run["via"] != "rule" else None,
        hasPart=list(parts.values()),
        mentions=graph.actions,
    )
    entities = list(graph.entities.values())
    return as_bytes(as_json({"@context": _context(entities), "@graph": entities}, indent=1) + "\n")
