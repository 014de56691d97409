"""A run as W3C PROV-JSON. Steps are activities, values are entities, and the causal graph gives the links."""

from __future__ import annotations

from collections import defaultdict
from urllib.parse import quote

from labwarden.ledger.records import timestamp
from labwarden.provenance.account import Account, as_bytes, as_json
from labwarden.provenance.graph.builder import causal_graph
from labwarden.provenance.graph.model import Graph, Node
from labwarden.values.canonical import Row

_ENTITIES = ("file", "source", "reason")
_CALL_FIELDS = ("tool", "version", "effect", "status", "error", "reused", "rehearsed", "edited", "walltime_s")
_MARKS = ("outcome", "undone_by", "undoes")
# By whether the cause and the effect are entities: the relation, and its names for the two.
_RELATIONS = {
    (False, False): ("wasInformedBy", "informant", "informed"),
    (True, False): ("used", "entity", "activity"),
    (False, True): ("wasGeneratedBy", "activity", "entity"),
    (True, True): ("wasDerivedFrom", "usedEntity", "generatedEntity"),
}


def _name(prefix: str, local: str) -> str:
    return f"{prefix}:{quote(as_bytes(local))}"


def _type(name: str) -> Row:
    return {"prov:type": {"$": name, "type": "xsd:QName"}}


class _Document:
    def __init__(self, account: Account) -> None:
        self._account = account
        self.records = defaultdict[str, dict[str, Row]](dict)
        self._root = _name("run", account.run["agent"])

    def _add(self, kind: str, name: str, attributes: Row) -> str:
        self.records[kind].setdefault(name, {}).update({k: v for k, v in attributes.items() if v is not None})
        return name

    def _relate(self, kind: str, about: Row | None = None, /, **ends: str) -> None:
        name = f"_:{kind}{len(self.records[kind])}"
        self._add(kind, name, {f"prov:{role}": end for role, end in ends.items()} | (about or {}))

    def _agent(self, name: str, is_person: bool = False) -> str:
        is_person = is_person and not name.startswith("agent:")
        name = name.removeprefix("agent:")
        about = {"prov:label": name, **_type("prov:Person" if is_person else "prov:SoftwareAgent")}
        return self._add("agent", _name("lab", f"{'person' if is_person else 'agent'}/{name}"), about)

    def _value(self, activity: str, role: str, value: object, digest: str | None = None) -> None:
        entity = self._add("entity", f"{activity}/{role}", {"prov:value": as_json(value), "lw:digest": digest})
        self._relate("used" if role == "args" else "wasGeneratedBy", activity=activity, entity=entity)

    def add_run(self) -> None:
        run, root = self._account.run, self._root
        times = {"prov:startTime": timestamp(run["started"]), "prov:endTime": run["ended"] and timestamp(run["ended"])}
        self._add("activity", root, times | {f"lw:{key}": run[key] for key in ("status", "state", "campaign", "error")})
        plan = {}
        if run["contract"] is not None:
            about = {"prov:value": run["contract"], "lw:digest": run["contract_digest"], **_type("prov:Plan")}
            plan["plan"] = self._add("entity", "lab:contract/" + run["contract_digest"][7:], about)
        self._relate("wasAssociatedWith", activity=root, agent=self._agent(run["agent"]), **plan)
        starter = self._agent(run["by"], is_person=run["via"] != "rule")
        self._relate("actedOnBehalfOf", delegate=self._agent(run["agent"]), responsible=starter, activity=root)
        self._value(root, "args", run["input"])
        if run["status"] == "completed":
            self._value(root, "result", run["result"])
        if parent := self._account.journal.parent:
            forked = self._add("activity", _name("lab", f"run/{parent.run}/{parent.start['agent']}"), _type("lw:agent"))
            self._relate("wasInformedBy", {"lw:relation": "forked"}, informed=root, informant=forked)

    def _add_node(self, node: Node, graph: Graph) -> None:
        name, redact = _name("run", node.id), self._account.redact
        about = {"prov:label": redact(node.text), "lw:label": redact(node.details.get("label"))}
        self._add("entity" if node.kind in _ENTITIES else "activity", name, about | _type(f"lw:{node.kind}"))
        for person in node.details.get("by", ()):
            self._relate("wasAssociatedWith", activity=name, agent=self._agent(person, is_person=True))
        if (agent := node.details.get("agent")) and name != self._root:
            self._relate("wasAssociatedWith", activity=name, agent=self._agent(agent))
            caller = graph.nodes.get(node.id.rpartition("/")[0])
            if node.kind == "agent" and caller and caller.details["agent"] != agent:
                responsible = self._agent(caller.details["agent"])
                self._relate("actedOnBehalfOf", delegate=self._agent(agent), responsible=responsible, activity=name)

    def add_graph(self, graph: Graph) -> None:
        for node in graph.nodes.values():
            self._add_node(node, graph)
        for edge in graph.edges:
            is_entity = (graph.nodes[edge.source].kind in _ENTITIES, graph.nodes[edge.target].kind in _ENTITIES)
            kind, cause, effect = _RELATIONS[is_entity]
            ends = {cause: _name("run", edge.source), effect: _name("run", edge.target)}
            self._relate(kind, {"lw:relation": edge.relation, "lw:inferred": edge.inferred}, **ends)

    def add_call(self, call: Row) -> None:
        times = {"prov:startTime": timestamp(call["started"]), "prov:endTime": call["ended"] and call["timestamp"]}
        about = {f"lw:{key}": call[key] for key in (*_CALL_FIELDS, *_MARKS)} | {"lw:cost": as_json(call["cost"])}
        about["lw:changed"] = as_json(call["changed"]) if call["changed"] else None
        activity = self._add("activity", _name("run", call["path"]), times | about)
        self._value(activity, "args", call["args"], call["inputs_hash"])
        if call["outputs_digest"]:
            self._value(activity, "result", call["result"], call["outputs_digest"])


def write_prov(account: Account) -> bytes:
    document = _Document(account)
    document.add_graph(causal_graph(account.journal))
    document.add_run()
    for call in account.calls:
        document.add_call(call)
    lab = f"urn:labwarden:{account.lab}/"
    prefixes = {"lw": "urn:labwarden:terms/", "lab": lab, "run": f"{lab}run/{account.run['id']}/"}
    return as_bytes(as_json({"prefix": prefixes, **document.records}, indent=1) + "\n")
