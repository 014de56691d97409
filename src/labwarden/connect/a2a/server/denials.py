"""Refusals that the protocol states by HTTP status, for which the SDK has no errors."""

from __future__ import annotations

import math

from a2a.utils.errors import A2AError
from starlette.responses import JSONResponse


class Denial(A2AError):
    http_status = 400
    status = "INVALID_ARGUMENT"
    reason = "INVALID_REQUEST"
    rpc_code = -32000

    def headers(self) -> dict[str, str]:
        return {}

    def response(self, is_rpc: bool, request_id: object = None) -> JSONResponse:
        info = {
            "@type": "type.googleapis.com/google.rpc.ErrorInfo",
            "reason": self.reason,
            "domain": "a2a-protocol.org",
        }
        rest = {"code": self.http_status, "status": self.status, "message": self.message, "details": [info]}
        rpc = {"code": self.rpc_code, "message": self.message, "data": [info]}
        body = {"jsonrpc": "2.0", "id": request_id, "error": rpc} if is_rpc else {"error": rest}
        return JSONResponse(body, self.http_status, self.headers())


class Unauthenticated(Denial):
    http_status, status, reason = 401, "UNAUTHENTICATED", "UNAUTHENTICATED"

    def headers(self) -> dict[str, str]:
        return {"WWW-Authenticate": 'Bearer realm="labwarden"'}


class Forbidden(Denial):
    http_status, status, reason = 403, "PERMISSION_DENIED", "PERMISSION_DENIED"


class TooLarge(Denial):
    http_status, rpc_code = 413, -32600


class NotJson(Denial):
    http_status, reason, rpc_code = 415, "CONTENT_TYPE_NOT_SUPPORTED", -32005


class TooOften(Denial):
    http_status, status, reason = 429, "RESOURCE_EXHAUSTED", "RATE_LIMITED"

    def __init__(self, rate: str, wait: float) -> None:
        self.wait = math.ceil(wait)
        super().__init__(f"You may make {rate} requests. Try again in {self.wait} s.")

    def headers(self) -> dict[str, str]:
        return {"Retry-After": str(self.wait)}


class Unavailable(Denial):
    http_status, status, reason, rpc_code = 503, "UNAVAILABLE", "UNAVAILABLE", -32603
