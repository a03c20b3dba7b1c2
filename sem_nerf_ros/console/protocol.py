"""The requests and replies that the page and the mapper exchange. See `docs/console.md`."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

MAX_REQUEST_BYTES = 256 * 1024
LENGTH_PREFIX_BYTES = 4


@dataclass(frozen=True)
class Request:
    ticket: str  # identifies the reply
    kind: str  # the body's "ask" field
    body: dict[str, Any]
    arrival_time: float  # time.monotonic()

    @property
    def client_id(self) -> str:
        return str(self.body.get("client"))

    @property
    def client_version(self) -> dict[str, Any]:
        """The version that the page already displays, or {} if it has none."""
        version = self.body.get("have")
        return version if isinstance(version, dict) else {}


@dataclass(frozen=True)
class Reply:
    header: dict[str, Any]
    parts: dict[str, bytes] = field(default_factory=dict)

    def extend_header(self, fields: dict[str, Any]) -> Reply:
        return Reply({**self.header, **fields}, self.parts)

    def encode(self, ticket: str) -> bytes:
        """Return a little-endian uint32, that many bytes of JSON header, then the binary parts."""
        part_sizes = [[name, len(data)] for name, data in self.parts.items()]
        header = {**self.header, "ticket": ticket, "parts": part_sizes}
        header_bytes = json.dumps(header, separators=(",", ":")).encode()
        length_prefix = len(header_bytes).to_bytes(LENGTH_PREFIX_BYTES, "little")
        return b"".join([length_prefix, header_bytes, *self.parts.values()])


def parse_header(encoded_reply: bytes) -> dict[str, Any]:
    header_size = int.from_bytes(encoded_reply[:LENGTH_PREFIX_BYTES], "little")
    return json.loads(encoded_reply[LENGTH_PREFIX_BYTES : LENGTH_PREFIX_BYTES + header_size])
