"""Adding and removing keyframes, together with everything that refers to them."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.backbones.backbone import Backbone
from sem_nerf_ros.core.results import Images, Keyframe
from sem_nerf_ros.keyframes.validation import count_labels
from sem_nerf_ros.labels.requests import RequestQueue
from sem_nerf_ros.mapping.map_state import MapState
from sem_nerf_ros.mapping.scheduler import MaintenanceScheduler

NO_KEYFRAME = -1


class FrameIntegrator:
    def __init__(
        self,
        state: MapState,
        backbone: Backbone,
        scheduler: MaintenanceScheduler,
        request_queue: RequestQueue,
    ) -> None:
        self._state = state
        self._grid_frame = state.grid_frame
        self._keyframe_store = state.keyframe_store
        self._label_store = state.label_store
        self._backbone = backbone
        self._surface_editor = backbone.surface_editor
        self._scheduler = scheduler
        self._request_queue = request_queue

    def integrate_images(
        self, keyframe: Keyframe, images: Images, is_revisit: bool = False
    ) -> None:
        """Add `images` to `keyframe`, which is stored first if it is new."""
        pixel_counts = count_labels(images.labels)
        self._label_store.register_class_ids(list(pixel_counts))
        if keyframe.id in self._keyframe_store.keyframes:
            self._keyframe_store.attach_images(keyframe.id, images)
        else:
            self._store_keyframe(keyframe, images)
            self._keyframe_store.allocations[keyframe.id].is_revisit = is_revisit
        self._backbone.add_keyframe(keyframe.id, images, pixel_counts)
        if images.depth is not None:
            self._scheduler.record_depth(keyframe.id)
        self._label_store.reassign_keyframe(NO_KEYFRAME)
        self._state.record_change()

    def remove_keyframes(self, keyframe_ids: list[int]) -> None:
        """Delete keyframes. The next rebuild deletes the surface that only they observed."""
        for keyframe_id in keyframe_ids:
            self._reassign_references(keyframe_id)
            self._scheduler.remove_keyframes([keyframe_id])
            self._state.record_change()

    def _store_keyframe(self, keyframe: Keyframe, images: Images) -> None:
        store = self._keyframe_store
        if self._state.origin is None:
            self._grid_frame.origin = np.round(keyframe.pose[:3, 3])
        store.reserve_tiles(keyframe.camera, self._prepare_eviction)
        store.add(keyframe.camera, keyframe.pose.copy(), keyframe.stamp, keyframe.source, images)

    def _prepare_eviction(self, keyframe_id: int) -> None:
        if self._surface_editor:
            self._surface_editor.prepare_eviction(keyframe_id)
        self._reassign_references(keyframe_id)

    def _reassign_references(self, keyframe_id: int) -> None:
        self._label_store.reassign_keyframe(keyframe_id)
        self._request_queue.reassign_keyframe(keyframe_id)
