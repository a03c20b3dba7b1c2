"""Search by text. A request stays pending while the encoder's process works on its text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sem_nerf_ros.console.protocol import Reply, Request
from sem_nerf_ros.console.questions import encode_location
from sem_nerf_ros.core.errors import InputError

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

MATCH_COUNT = 6


def is_text_encoded(mapper: Mapper, request: Request) -> bool:
    try:
        return mapper.prepare_text(request.body.get("text", "")).done()
    except InputError:
        return True  # `search_map` raises it again, for the reply


def search_map(mapper: Mapper, request: Request) -> Reply:
    matches = mapper.search_text(request.body.get("text", ""), MATCH_COUNT)
    encoded = [{**encode_location(mapper, match), "score": match.score} for match in matches]
    return Reply({"matches": encoded})
