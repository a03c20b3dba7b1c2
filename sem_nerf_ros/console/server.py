"""The stateless HTTP server, which checks access and forwards requests to the mapper."""

from __future__ import annotations

import asyncio
import json
import os
import re
import secrets
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from http import HTTPStatus
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import psutil
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from starlette.requests import ClientDisconnect

from sem_nerf_ros.console.access_control import SECURITY_HEADERS, check_access, is_loopback
from sem_nerf_ros.console.protocol import MAX_REQUEST_BYTES
from sem_nerf_ros.console.settings import ConsoleSettings
from sem_nerf_ros.core.errors import InputError

STATIC_DIRECTORY = Path(__file__).parent / "static"
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
SERVICES = ("save_map", "export")
MAX_BODY_BYTES = MAX_REQUEST_BYTES // 2
REPLY_TIMEOUT_S = 8.0
SERVICE_TIMEOUT_S = 120.0
SERVICE_CHECK_PERIOD_S = 0.5
SHUTDOWN_TIMEOUT_S = 1
TOKEN_PATTERN = re.compile(r"[\w.~-]{16,}", re.ASCII)
GENERATED_TOKEN_BYTES = 16
WILDCARD_ADDRESSES = ("0.0.0.0", "::")


class MapperClient(Protocol):
    """A client of the mapper. Requests raise ConnectionError while the mapper is unreachable."""

    def send_request(self, request: dict[str, Any]) -> Future[bytes]: ...

    def call_service(self, service: str) -> Future[tuple[bool, str]]: ...

    def check_service(self, service: str) -> None: ...

    def get_diagnostics(self) -> list[dict[str, Any]]: ...


def create_app(link: MapperClient, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    static_files = {
        path.name: path for path in STATIC_DIRECTORY.iterdir() if path.suffix in MEDIA_TYPES
    }

    @app.middleware("http")
    async def handle_request(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        # GET serves only the page's static files, so it needs no token.
        denial = check_access(request.headers, needs_token=request.method != "GET", token=token)
        response: Response
        try:
            if denial:
                response = PlainTextResponse(denial.message, denial.status)
            else:
                response = await call_next(request)
        except (ConnectionError, ClientDisconnect) as error:
            response = PlainTextResponse(str(error), HTTPStatus.SERVICE_UNAVAILABLE)
        except asyncio.TimeoutError:
            response = PlainTextResponse("the mapper does not answer", HTTPStatus.GATEWAY_TIMEOUT)
        response.headers.update(SECURITY_HEADERS)
        return response

    @app.post("/api/ask")
    async def forward_request(request: Request) -> Response:
        content_length = request.headers.get("content-length", "")
        if not content_length.isdigit() or int(content_length) > MAX_BODY_BYTES:
            return _create_too_large_response()
        try:
            body = {**json.loads(await request.body())}
        except (ValueError, TypeError, RecursionError):
            return PlainTextResponse("a request must be a JSON object", HTTPStatus.BAD_REQUEST)
        if len(json.dumps(body)) > MAX_BODY_BYTES:  # re-encoding escapes non-ASCII characters
            return _create_too_large_response()
        reply = await asyncio.wait_for(
            asyncio.wrap_future(link.send_request(body)), REPLY_TIMEOUT_S
        )
        return Response(reply, media_type="application/octet-stream")

    @app.post("/api/diagnostics")
    async def get_diagnostics() -> Response:
        return JSONResponse(link.get_diagnostics())

    @app.post("/api/services/{name}")
    async def call_service(name: str) -> Response:
        if name not in SERVICES:
            message = f"the services are {', '.join(SERVICES)}"
            return PlainTextResponse(message, HTTPStatus.NOT_FOUND)
        success, message = await asyncio.wait_for(_await_service(link, name), SERVICE_TIMEOUT_S)
        return JSONResponse({"success": success, "message": message})

    @app.get("/")
    @app.get("/{name}")
    async def get_static_file(name: str = "index.html") -> Response:
        if name not in static_files:
            return PlainTextResponse("there is no such file", HTTPStatus.NOT_FOUND)
        path = static_files[name]
        return FileResponse(path, media_type=MEDIA_TYPES[path.suffix])

    return app


class ConsoleServer:
    """The server. It listens from construction, so `addresses` work as soon as they are printed."""

    def __init__(self, settings: ConsoleSettings, link: MapperClient) -> None:
        token = settings.token
        if token and not TOKEN_PATTERN.fullmatch(token):
            raise InputError(
                "token must be at least 16 letters, digits or . _ ~ -; "
                "leave it empty to have one generated"
            )
        self._socket = _create_listening_socket(settings.host, settings.port)
        bound_address, port = self._socket.getsockname()[:2]
        if not token and not is_loopback(bound_address):
            token = secrets.token_urlsafe(GENERATED_TOKEN_BYTES)
        # Browsers do not send a URL's fragment, so the token reaches no log.
        fragment = f"#token={token}" if token else ""
        hosts = _list_url_hosts(bound_address)
        self.addresses = [f"http://{host}:{port}/{fragment}" for host in hosts]
        config = uvicorn.Config(
            create_app(link, token),
            log_level="critical",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_S,
        )
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        """Serve until `stop` is called."""
        self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


async def _await_service(link: MapperClient, service: str) -> tuple[bool, str]:
    """Call `service`. Raise ConnectionError if the mapper leaves the graph before it responds."""
    future = asyncio.wrap_future(link.call_service(service))
    while not future.done():
        link.check_service(service)
        await asyncio.wait([future], timeout=SERVICE_CHECK_PERIOD_S)
    return future.result()


def _create_too_large_response() -> Response:
    message = f"a request must state its length, of at most {MAX_BODY_BYTES} bytes"
    return PlainTextResponse(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


def _create_listening_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except OSError as error:
        reason = "there is no such address"  # name resolution errors have a negative errno
        if error.errno and error.errno > 0:
            reason = os.strerror(error.errno)
        raise InputError(f"cannot listen on {host}:{port}: {reason}; set host or port") from error
    # Headers and body are two writes, and Nagle's algorithm would delay the second.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _list_url_hosts(bound_address: str) -> list[str]:
    if bound_address not in WILDCARD_ADDRESSES:
        return [f"[{bound_address}]" if ":" in bound_address else bound_address]
    # A tablet often cannot resolve a robot's host name, so its IPv4 addresses are listed too.
    hosts = [socket.gethostname()]
    for entry in chain.from_iterable(psutil.net_if_addrs().values()):
        if entry.family == socket.AF_INET and not is_loopback(entry.address):
            hosts.append(entry.address)
    return hosts
