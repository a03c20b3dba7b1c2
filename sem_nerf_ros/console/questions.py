"""Assignment of the mapper's open questions to operators, so that each gets a different one."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, NamedTuple

from sem_nerf_ros.console.anchors import encode_anchors, select_keyframe_anchors
from sem_nerf_ros.console.protocol import Reply, Request
from sem_nerf_ros.core import results

if TYPE_CHECKING:
    from sem_nerf_ros.mapping.mapper import Mapper

LEASE_DURATION_S = 10.0


class Lease(NamedTuple):
    question_id: str
    expiry_time: float  # time.monotonic()


class QuestionAssigner:
    def __init__(self) -> None:
        self._leases: dict[str, Lease] = {}  # by client id

    def assign_question(self, mapper: Mapper, request: Request) -> Reply:
        """Reply with the client's current question if still open, else the best unleased one."""
        now = time.monotonic()
        self._leases = {
            client_id: lease
            for client_id, lease in self._leases.items()
            if lease.expiry_time > now and client_id != request.client_id
        }
        questions = mapper.requests(mapper.config.max_requests)
        if not questions:
            return Reply({"question": None})
        leased_ids = {lease.question_id for lease in self._leases.values()}
        current_id = request.body.get("holding")
        question = min(
            questions,
            key=lambda candidate: (candidate.id != current_id, candidate.id in leased_ids),
        )
        self._leases[request.client_id] = Lease(question.id, now + LEASE_DURATION_S)
        return Reply({"question": _encode_question(mapper, question)})


def encode_location(mapper: Mapper, location: results.Request | results.Match) -> dict[str, Any]:
    """`place` is the position in the keyframe's image, as fractions of its width and height."""
    keyframe = mapper.keyframes[location.keyframe]
    camera = keyframe.camera
    column, row = location.pixel
    return {
        "keyframe": int(location.keyframe),
        "point": location.point.tolist(),
        "anchors": encode_anchors(select_keyframe_anchors(mapper, keyframe)),
        "place": [(column + 0.5) / camera.width, (row + 0.5) / camera.height],
    }


def _encode_question(mapper: Mapper, question: results.Request) -> dict[str, Any]:
    candidates = zip(question.candidates, question.probabilities, strict=True)
    return {
        "id": question.id,
        **encode_location(mapper, question),
        "candidates": [[name, float(probability)] for name, probability in candidates],
        "classIds": [
            mapper.classes[name].id if name in mapper.classes else None
            for name in question.candidates
        ],
    }
