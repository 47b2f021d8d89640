"""What every request passes before it reaches the API or the page."""

import asyncio
import secrets
from base64 import b64decode
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from geovlm.serve.limits import MEGABYTE, Limits, Refusal

_SILENCE_SECONDS = 60
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
}


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def refusal_response(refusal: Refusal) -> JSONResponse:
    extra = {401: {"www-authenticate": 'Basic realm="geovlm"'}, 429: {"retry-after": "1"}}
    return JSONResponse(refusal.body, refusal.status, extra.get(refusal.status))


class Guard:
    def __init__(self, app: ASGIApp, api_key: str | None, limits: Limits) -> None:
        self._app, self._key, self._limits = app, api_key, limits
        self._in_progress = 0
        self._held_bytes = 0  # Of the bodies that are parsed in memory.

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, posts = Headers(scope=scope), scope["method"] == "POST"
        in_memory = not (scope["path"] == "/v1/scenes" and posts)
        received, reading = 0, True

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        async def receive_within_limits() -> Message:
            nonlocal received, reading
            try:
                message = await asyncio.wait_for(receive(), _SILENCE_SECONDS) if reading else await receive()
            except TimeoutError:
                raise Refusal(408, "timeout", "the request's body stopped arriving") from None
            size, reading = len(message.get("body", b"")), message.get("more_body", False)
            received, self._held_bytes = received + size, self._held_bytes + size * in_memory
            self._check_size(received)
            if size and in_memory and self._held_bytes > 2 * self._limits.body_mb * MEGABYTE:
                raise Refusal(429, "busy", "too much is being sent at once; try again")
            return message

        try:
            self._check_origin(headers)
            self._check_key(scope["path"], headers)
            self._check_size(int(headers.get("content-length", 0)))
            if posts and self._in_progress >= self._limits.queue:
                raise Refusal(429, "queue_full", f"{self._limits.queue} requests are in progress already; try again")
        except Refusal as refusal:
            return await refusal_response(refusal)(scope, receive, send_with_headers)
        self._in_progress += posts
        try:
            await self._app(scope, receive_within_limits, send_with_headers)
        finally:
            self._in_progress -= posts
            self._held_bytes -= received * in_memory

    def _check_origin(self, headers: Headers) -> None:
        """A foreign page can reach loopback from the user's browser, directly or by pointing its own name here."""
        host, origin = headers.get("host", ""), headers.get("origin")
        with suppress(ValueError):
            named_right = self._key is not None or is_loopback(urlsplit(f"//{host}").hostname or "")
            if named_right and (origin is None or urlsplit(origin).netloc == host):
                return
        raise Refusal(403, "foreign_origin", "requests from other sites, or under other host names, are refused")

    def _check_key(self, path: str, headers: Headers) -> None:
        if self._key is None or path == "/health":
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        key = given.encode("latin-1")
        if scheme.lower() == "basic":  # A browser asks its user for a password, and sends it with every request.
            with suppress(ValueError):
                key = b64decode(given).partition(b":")[2]
        if not secrets.compare_digest(key, self._key.encode()):
            raise Refusal(401, "invalid_api_key", "the API key is missing or wrong")

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_mb * MEGABYTE:
            raise Refusal(413, "body_too_large", f"a request may be at most {self._limits.body_mb:g} MB")
