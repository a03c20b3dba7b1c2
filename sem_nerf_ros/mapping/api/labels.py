"""`Mapper`'s methods for labels and questions."""

from __future__ import annotations

import sys

from numpy.typing import ArrayLike

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import (
    Label,
    Request,
)
from sem_nerf_ros.core.validation import validate_integer
from sem_nerf_ros.mapping.parts import MapParts


class LabelsApi:
    _parts: MapParts

    def add_label(
        self, point: ArrayLike, name: str, id: str | None = None, *, fingerprint: str | None = None
    ) -> Label:
        """Label a point, or the (n, 3) points of a stroke.

        A repeat returns the stored label. Other content for its `id`, or a removed `id`, is
        refused. `fingerprint` identifies the geometry as it was sent, for callers that transform
        it first.
        """
        self._parts.state.check_writable("add_label")
        return self._parts.label_editor.add_point_label(point, name, id, fingerprint)

    def add_pixel_label(
        self,
        camera: Camera,
        pose: ArrayLike,
        pixels: ArrayLike,
        name: str,
        id: str | None = None,
        *,
        fingerprint: str | None = None,
    ) -> Label:
        """Label what the map shows at one (u, v) pixel of a view, or at (n, 2) pixels."""
        self._parts.state.check_writable("add_pixel_label")
        return self._parts.label_editor.add_pixel_label(camera, pose, pixels, name, id, fingerprint)

    def is_repeated_label(self, id: str, name: str, fingerprint: str) -> bool:
        """Return whether the label `id` is stored, and was sent with `name` and `fingerprint`."""
        return self._parts.label_editor.is_repeated_label(id, name, fingerprint)

    def remove_label(self, id: str) -> None:
        self._parts.state.check_writable("remove_label")
        self._parts.label_editor.remove_label(id)

    def revise_label(self, id: str, name: str | None = None) -> Label:
        """Restore a label if it was removed, and give it the class `name` if that is not None."""
        self._parts.state.check_writable("revise_label")
        return self._parts.label_editor.revise_label(id, name)

    def unskip_request(self, id: str) -> None:
        """Take back a "can't tell", so that questions may ask about that surface again."""
        self._parts.state.check_writable("unskip_request")
        self._parts.label_editor.unskip_request(id)

    def requests(self, count: int = 1) -> list[Request]:
        """Return the most useful questions, best first. A read-only map asks none."""
        count = validate_integer("count", count, -sys.maxsize)
        state = self._parts.state
        if not state.keyframe_store.keyframes or count <= 0 or state.is_read_only:
            return []
        return self._parts.request_queue.select_requests(count, state.config)

    def answer(self, id: str, name: str | None) -> Label | None:
        """Answer a request; a `name` of None means "can't tell".

        The label takes the request's id, and only the first answer with a class counts.
        """
        self._parts.state.check_writable("answer")
        return self._parts.label_editor.answer_request(id, name)

    @property
    def labels(self) -> dict[str, Label]:
        return self._parts.label_store.labels

    @property
    def removed_labels(self) -> dict[str, Label]:
        return self._parts.label_store.removed

    @property
    def orphaned_labels(self) -> list[str]:
        """The sorted ids of the labels whose object has left. They classify no surface."""
        return sorted(self._parts.label_store.orphaned & self.labels.keys())

    @property
    def skipped(self) -> list[str]:
        return list(self._parts.label_store.skipped)

    @property
    def label_revision(self) -> int:
        return self._parts.label_store.revision
