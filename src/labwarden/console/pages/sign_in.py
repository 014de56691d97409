"""Signing in by a one-time link or a token, and out again."""

from __future__ import annotations

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from labwarden.console.api import Body, reply
from labwarden.console.html import render_alone
from labwarden.console.sessions import SESSION_LIFETIME
from labwarden.console.site import Visiting, site_of

router = APIRouter()


class Token(Body):
    token: str


def _own_page(wanted: str) -> str:
    return wanted if re.fullmatch(r"/(?![/\\])[!-~]*", wanted) else "/"


def _open_session(request: Request, response: Response, token: str | None) -> Response:
    site = site_of(request)
    site.sessions.close(request.cookies.get(site.cookie))
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    # Lax, so that a link in a notification opens the page. No page acts when it is opened.
    cookie = site.sessions.open(token)
    response.set_cookie(site.cookie, cookie, SESSION_LIFETIME, httponly=True, samesite="lax", secure=secure)
    return response


@router.get("/sign-in")
def sign_in_page(request: Request, code: str | None = None, next: str = "/") -> Response:
    site, onward = site_of(request), RedirectResponse(_own_page(next), 303)
    if code is None:
        return render_alone("sign_in", next=_own_page(next))
    if site.sessions.redeem(code):
        return _open_session(request, onward, None)
    if site.sessions.find(request.cookies.get(site.cookie)):
        return onward
    return render_alone("sign_in", 401, next=_own_page(next), spent=True)


@router.post("/sign-in")
def sign_in(request: Request, body: Token) -> Response:
    _, person = site_of(request).identify(body.token)
    return _open_session(request, reply(person), body.token)


@router.post("/sign-out")
def sign_out(visit: Visiting) -> Response:
    visit.site.sessions.close(visit.request.cookies.get(visit.site.cookie))
    response = reply()
    response.delete_cookie(visit.site.cookie)
    return response
