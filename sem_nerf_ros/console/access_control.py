"""Access control: same-origin requests only, and a bearer token on non-loopback addresses."""

from __future__ import annotations

import ipaddress
import re
import secrets
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

# The page loads only its own files, connects only to its own server, and cannot be framed.
SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


class Denial(NamedTuple):
    status: HTTPStatus
    message: str


HOST_DENIAL = Denial(
    HTTPStatus.FORBIDDEN,
    "this console answers only to localhost; set its host parameter to reach it by another name",
)
ORIGIN_DENIAL = Denial(HTTPStatus.FORBIDDEN, "another web page may not use this console")
TOKEN_DENIAL = Denial(
    HTTPStatus.UNAUTHORIZED, "the token is missing or wrong; the console prints it when it starts"
)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_access(headers: Mapping[str, str], needs_token: bool, token: str) -> Denial | None:
    """Return why a request is denied, or None. `token` may be empty only on loopback."""
    host = headers.get("host", "").lower()
    hostname = re.sub(r":\d+$", "", host)
    # This prevents DNS rebinding. A token prevents it too, so with one any host name is accepted.
    if not token and not is_loopback(hostname):
        return HOST_DENIAL
    origin = headers.get("origin")
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return ORIGIN_DENIAL
    if needs_token and token:
        authorization = headers.get("authorization", "")
        if not secrets.compare_digest(authorization.encode(), f"Bearer {token}".encode()):
            return TOKEN_DENIAL
    return None
