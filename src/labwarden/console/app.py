"""Puts pages, API and safety together, and holds the one path by which errors leave."""

from __future__ import annotations

import importlib
import pkgutil
from pathlib import Path
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

import labwarden
from labwarden.console import api, pages
from labwarden.console.html import load_templates, render_error
from labwarden.console.safety import READS, Safety
from labwarden.console.site import SignedOut, Site
from labwarden.console.wording import on_page
from labwarden.errors import BadInput, Error, NotOwner, Refused, Unencodable
from labwarden.values.canonical import Row

_STATUS = {SignedOut: 401, Refused: 403, NotOwner: 409, BadInput: 400, Unencodable: 400}


def _describe(error: Exception) -> tuple[int, Row]:
    if isinstance(error, RequestValidationError):
        fields = {".".join(map(str, problem["loc"][1:])) or "body": problem["msg"] for problem in error.errors()}
        said = "; ".join(f"{name}: {problem}" for name, problem in fields.items())
        return 400, {"error": f"{said}. Correct that and try again.", "fields": fields}
    if isinstance(error, HTTPException):
        return error.status_code, {"error": "There is no such page." if error.status_code == 404 else error.detail}
    if not isinstance(error, Error):
        return 500, {"error": "The console met an error that it did not expect. Its terminal has the details."}
    status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 503)
    more = {name: value for name in ("code", "fields") if (value := getattr(error, name, None))}
    return status, {"error": str(error), **more}


def _answer_error(request: Request, error: Exception) -> Response:
    status, said = _describe(error)
    if "authorization" not in request.headers:  # a person at a page, and not a program
        said["error"] = on_page(said["error"])
    if request.url.path.startswith(("/api/", "/pulse")) or request.method not in READS:
        printable = str(said["error"]).encode(errors="backslashreplace").decode()
        challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        return JSONResponse({"ok": False, **said, "error": printable}, status, challenge)
    if status == 401:
        wanted = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        return RedirectResponse(f"/sign-in?{urlencode({'next': wanted})}", 303)
    return render_error(request, status, said["error"])


def create_app(site: Site) -> ASGIApp:
    app = FastAPI(
        title="labwarden",
        version=labwarden.__version__,
        openapi_url=None,
        # A span would hold a sign-in link, and go wherever the user's own code sends its traces.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.site = site
    for package, prefix in ((api, "/api"), (pages, "")):
        for module in pkgutil.iter_modules(package.__path__):
            if router := getattr(importlib.import_module(f"{package.__name__}.{module.name}"), "router", None):
                app.include_router(router, prefix=prefix, include_in_schema=package is api)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    for kind in (Error, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _answer_error)
    load_templates()
    return Safety(GZipMiddleware(app, minimum_size=16_000, compresslevel=1), site.public_url)
