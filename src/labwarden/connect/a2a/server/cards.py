"""The signed card: what the agents can do, how well, within what limits, and with what schemas."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Mapping
from types import ModuleType

from a2a.types import AgentCard
from a2a.utils.signing import ProtectedHeader, create_agent_card_signer
from google.protobuf.json_format import ParseDict
from jwt import PyJWK
from jwt.algorithms import OKPAlgorithm

from labwarden.connect.a2a import EXTENSION, parts
from labwarden.connect.a2a.identity import KEYS_PATH
from labwarden.connect.a2a.server.settings import SCOPES, Settings
from labwarden.connect.a2a.server.skills import Published
from labwarden.connect.a2a.server.tasks import Tasks
from labwarden.ledger.index import ENDED
from labwarden.trust.contract import Contract
from labwarden.values.canonical import Json, Row, digest


def _security(settings: Settings) -> Row:
    if settings.authentication == "none":
        return {}
    issuers = "".join(f", or a JWT from {one.issuer} for {one.audience}" for one in settings.issuers.values())
    bearer = {"scheme": "Bearer", "description": f"A token from the lab's owner{issuers}."}
    schemes: Row = {"bearer": {"httpAuthSecurityScheme": bearer}}
    if settings.tls and settings.tls.clients:
        schemes["certificate"] = {"mtlsSecurityScheme": {"description": "A certificate that the lab's owner lists."}}
    needs = [{"schemes": {name: {"list": list(SCOPES)}}} for name in schemes]
    return {"securitySchemes": schemes, "securityRequirements": needs}


def _contract_limits(skill: Published, contract: Contract | None) -> Row:
    found = contract and contract.rules_for(skill.name, skill.agent.role)
    if contract is None or not found:
        return {}
    rules = {name: contract.tools[name] for name in found[1].tools if name in contract.tools}
    ranges = {name: one.model_dump(mode="json")["limits"] for name, one in rules.items() if one.limits}
    return {"autonomy": found[1].autonomy, "budget": contract.budget, "tool_limits": ranges}


def _without_nulls(value: Json) -> Json:
    """Implementations differ on whether a signature covers nulls, so a card holds none."""
    if isinstance(value, dict):
        if value.get("const", 0) is None or None in (value["enum"] if isinstance(value.get("enum"), list) else ()):
            value = {key: item for key, item in value.items() if key not in ("const", "enum")}
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return ["none" if item is None else _without_nulls(item) for item in value]
    return value


class Cards:
    def __init__(
        self, module: ModuleType, skills: Mapping[str, Published], settings: Settings, tasks: Tasks, url: str
    ) -> None:
        self._skills = skills
        self._settings = settings
        self._tasks = tasks
        versions = {name: skill.agent.version for name, skill in skills.items()}
        self._fixed = {
            "name": settings.name or module.__name__.rpartition(".")[2],
            "description": settings.description or inspect.getdoc(module) or f"The agents {', '.join(skills)}.",
            "version": settings.version or digest(versions)[7:19],
            "supportedInterfaces": [
                {"url": url, "protocolBinding": binding, "protocolVersion": version}
                for version in (("1.0", "0.3") if settings.older_clients else ("1.0",))
                for binding in ("JSONRPC", "HTTP+JSON")
            ],
            "defaultInputModes": sorted({mode for skill in skills.values() for mode in skill.input_modes}),
            "defaultOutputModes": sorted({mode for skill in skills.values() for mode in skill.output_modes}),
            **_security(settings),
            "skills": [self._skill(skill) for skill in skills.values()],
        }
        signer = tasks.store.signer
        header: ProtectedHeader = {"alg": "EdDSA", "typ": "JOSE", "kid": signer.key_id, "jku": url + KEYS_PATH}
        self._sign = create_agent_card_signer(PyJWK(OKPAlgorithm.to_jwk(signer.private, as_dict=True)), header)

    @staticmethod
    def _skill(skill: Published) -> Row:
        return {
            "id": skill.name,
            "name": skill.name.replace("_", " "),
            "description": skill.description,
            "tags": [skill.agent.role or "agent"],
            "examples": skill.declared.examples,
            "inputModes": skill.input_modes,
            "outputModes": skill.output_modes,
        }

    def signed(self, contract: Contract | None) -> AgentCard:
        """`record` counts how this version's tasks have ended, from the ledger."""
        counts = Counter((owner[1:], status) for _, status, owner in self._tasks.all())
        skills = {
            name: {
                "version": skill.agent.version,
                "input_schema": skill.schema,
                "output_schema": skill.result_schema,
                "quality": skill.declared.quality,
                "record": {status: counts[(name, skill.agent.version), status] for status in ENDED},
                "limits": {"stated": skill.declared.limits, **_contract_limits(skill, contract)},
            }
            for name, skill in self._skills.items()
        }
        params = {name: getattr(self._settings, name) for name in ("rate", "max_request_bytes", "repeated_ids")}
        extension = {
            "uri": EXTENSION,
            "description": "Schemas and limits of skills, a skill selector, and progress and sub-tasks in updates.",
            "params": parts.marked(**_without_nulls({"skills": skills, **params}))[EXTENSION],
        }
        able = {"streaming": True, "pushNotifications": bool(self._settings.push_to), "extensions": [extension]}
        return self._sign(ParseDict({**self._fixed, "capabilities": able}, AgentCard()))
