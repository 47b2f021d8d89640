"""The server: the API and the page, behind the guard."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from pydantic import ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import FileResponse, Response

from geovlm.errors import InputError, blame
from geovlm.model.assembly import Assembly
from geovlm.serve.api import Api
from geovlm.serve.guard import Guard, refusal_response
from geovlm.serve.limits import Limits, Refusal

_PAGE = {f"/{file.name}": file for file in Path(__file__).with_name("page").iterdir()}
_PAGE["/"] = _PAGE.pop("/index.html")


def create_app(assembly: Assembly, name: str, api_key: str | None, limits: Limits) -> FastAPI:
    api = Api(assembly, name, limits)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        await run_in_threadpool(api.worker.stop)

    async def page(request: Request) -> Response:
        return FileResponse(_PAGE[request.scope["path"]])

    # FastAPI's own documentation pages load scripts from other sites.
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.state.api = api
    app.include_router(api.router)
    for path in _PAGE:
        app.add_api_route(path, page)
    for kind in (Refusal, InputError, ValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _in_openais_shape)
    app.add_middleware(Guard, api_key=api_key, limits=limits)
    return app


async def _in_openais_shape(request: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            refusal = error
        case ValidationError():
            first = error.errors(include_input=False)[0]
            refusal = Refusal(400, "invalid_request", f"{'.'.join(map(str, first['loc'])) or 'body'}: {first['msg']}")
        case InputError() | ClientDisconnect():
            refusal = Refusal(400, "invalid_input", str(error))
        case HTTPException():
            refusal = Refusal(error.status_code, "invalid_request", error.detail)
        case _:
            refusal = Refusal(500, "internal_error", "the request failed inside the server")
    return refusal_response(refusal)


def listen(host: str, port: int) -> socket.socket:
    with blame(f"cannot listen on {host}, port {port}", OSError):
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)


def server(app: FastAPI) -> uvicorn.Server:
    # No access log: a scene's id is in some paths, and is a secret.
    return uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning", ws="none", server_header=False))
