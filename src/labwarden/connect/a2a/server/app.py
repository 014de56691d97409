"""`labwarden serve`: checks everything that it was given, binds the port, and serves until it is told to stop."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import ssl
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import uvicorn
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.error_handlers import rest_error_handler
from a2a.utils.errors import TaskNotFoundError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from labwarden.connect.a2a.identity import KEYS_PATH, public_jwk
from labwarden.connect.a2a.server.callers import Callers
from labwarden.connect.a2a.server.cards import Cards
from labwarden.connect.a2a.server.guard import CERTIFICATE, Guard
from labwarden.connect.a2a.server.handler import Handler
from labwarden.connect.a2a.server.intake import Intake
from labwarden.connect.a2a.server.push import Push
from labwarden.connect.a2a.server.settings import SCOPES, Settings, load_settings
from labwarden.connect.a2a.server.skills import publish
from labwarden.connect.a2a.server.tasks import Tasks
from labwarden.connect.web import is_loopback, listen
from labwarden.errors import BadInput
from labwarden.ledger.keys import write_durably
from labwarden.ledger.kinds.lab import PersonRecord
from labwarden.runs.access import Access
from labwarden.runs.launch import fit_contract
from labwarden.runs.options import PathLike
from labwarden.trust import people
from labwarden.trust.contract_source import read_contract
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import Row

FIRST_CALLER = "a2a-client"


class _WithCertificate(H11Protocol):
    """uvicorn verifies a client's certificate, and does not pass it on."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.app_state = {**self.app_state, CERTIFICATE: transport.get_extra_info("peercert")}


def _check_exposure(host: str, settings: Settings) -> None:
    if settings.authentication == "none" and (settings.url or not is_loopback(host)):
        raise BadInput("Without authentication the server is for this machine alone. Drop --host and `url:`.")
    if not is_loopback(host) and not (settings.url or "").startswith("https://"):
        raise BadInput(
            f"Other machines can reach {host}, and tokens must not travel in clear. In the settings, give the "
            "public https address as `url:`, and either `tls:` or a proxy that ends TLS."
        )


@functools.cache
def _quieten_the_sdk() -> None:
    """It logs a traceback for each malformed request. Only what nobody handled is worth the owner's time."""
    handler, logger = logging.StreamHandler(), logging.getLogger("a2a")
    handler.addFilter(lambda record: str(record.msg).startswith(("Unhandled", "Unknown error")))
    logger.addHandler(handler)
    logger.propagate = False


def _first_token(chain: LabChain, owner: people.Person) -> Path | None:
    """So that a new lab can be called with no set-up. Once revoked, it is not made again."""
    file = chain.store.folder / "a2a.token"
    with chain.store.transaction():
        if "admin" in owner.scopes and all(r["name"] != FIRST_CALLER for r in chain.refresh().of_kind(PersonRecord)):
            write_durably(file, people.add_person(chain, owner, FIRST_CALLER, SCOPES, None).encode())
    return file if file.exists() and FIRST_CALLER in people.people(chain.refresh()) else None


class Server:
    def __init__(
        self, access: Access, target: str, host: str, port: int, settings: PathLike | None, campaign: str | None
    ) -> None:
        self._access = access
        self._settings = chosen = load_settings(settings)
        _check_exposure(host, chosen)
        module, skills = publish(target, chosen)
        self._contract = read_contract(access.contract)
        for skill in skills.values():
            fit_contract(self._contract, skill.agent)
        self._uvicorn = uvicorn.Server(self._configure())
        self._listener = listen(port, host)
        at = f"{f'[{host}]' if ':' in host else host}:{self._listener.getsockname()[1]}"
        url = (chosen.url or f"{'https' if chosen.tls else 'http'}://{at}").rstrip("/")
        owner, chain = access.person("run", create=True), access.chain()
        source = next(iter(skills.values())).source
        self._tasks = Tasks(chain, source.get("file") or source["module"], url)
        self._callers = Callers(chosen, chain)
        self._push = Push(self._tasks, chosen.push_to)
        self._cards = Cards(module, skills, chosen, self._tasks, url)
        intake = Intake(access, self._tasks, skills, self._callers, chosen, campaign)
        self._handler = Handler(self._tasks, intake, self._push)
        token = _first_token(chain, owner) if chosen.authentication == "required" else None
        self.about = {
            "url": url,
            "card": url + AGENT_CARD_WELL_KNOWN_PATH,
            "skills": list(skills),
            "key": str(chain.store.folder / "public.pem"),
            "token_file": token and str(token),
        }

    def _configure(self) -> uvicorn.Config:
        tls = self._settings.tls
        config = uvicorn.Config(
            self._serve_request,
            interface="asgi3",
            http=_WithCertificate,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
            ssl_certfile=tls.certificate if tls else None,
            ssl_keyfile=tls.key if tls else None,
            ssl_ca_certs=tls.clients if tls else None,
            ssl_cert_reqs=ssl.CERT_OPTIONAL if tls and tls.clients else ssl.CERT_NONE,
        )
        try:
            config.load()
        except (ssl.SSLError, OSError) as error:
            raise BadInput(f"The files under `tls:` cannot be used: {error}. Give PEM files that match.") from None
        return config

    async def _serve_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)

    async def _card(self, earlier: AgentCard) -> AgentCard:
        with contextlib.suppress(BadInput):  # the contract is being edited; no task starts meanwhile
            self._contract = read_contract(self._access.contract)
        return self._cards.signed(self._contract)

    async def _keys(self, request: Request) -> Response:
        return JSONResponse({"keys": [public_jwk(self._tasks.store.signer.public)]})

    @rest_error_handler
    async def _file(self, request: Request) -> Response:
        with request.auth.noting_denials():
            request.auth.caller.require("artifacts.read")
        view = self._handler.own_task(request.auth.caller, request.path_params["task"])
        file = view.files.get(f"sha256:{request.path_params['digest']}")
        if file is None or not file.path.is_file() or await asyncio.to_thread(file.state) != "intact":
            raise TaskNotFoundError("The task has no such file, or it is a folder, or it has changed or been removed.")
        return FileResponse(file.path, filename=file.path.name, headers={"X-Content-Type-Options": "nosniff"})

    def serve(self, ready: Callable[[Row], None] | None = None) -> None:
        @contextlib.asynccontextmanager
        async def lifespan(app: Starlette) -> AsyncIterator[None]:
            self._push.take_up()
            sweeper = asyncio.ensure_future(self._tasks.sweep())
            if ready is not None:
                ready(self.about)
            yield
            sweeper.cancel()
            await self._tasks.leave()
            await self._push.close()

        routes = [
            *create_agent_card_routes(self._cards.signed(self._contract), self._card, cache_control="max-age=60"),
            Route(KEYS_PATH, self._keys),
            Route("/files/{task}/{digest}", self._file),
            *create_jsonrpc_routes(self._handler, "/", enable_v0_3_compat=self._settings.older_clients),
            *create_rest_routes(self._handler, enable_v0_3_compat=self._settings.older_clients),
        ]
        public = (AGENT_CARD_WELL_KNOWN_PATH, KEYS_PATH)
        self._app = Guard(Starlette(routes=routes, lifespan=lifespan), self._callers, self._settings, public)
        _quieten_the_sdk()
        with self._listener, contextlib.suppress(KeyboardInterrupt):
            self._uvicorn.run([self._listener])

    def stop(self) -> None:
        """From any thread."""
        self._uvicorn.should_exit = True
