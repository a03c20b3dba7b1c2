"""`Mapper`'s methods for snapshots, map files and the edit journal."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import (
    Snapshot,
)
from sem_nerf_ros.core.validation import (
    validate_path,
)
from sem_nerf_ros.labels.label_store import Edit
from sem_nerf_ros.mapping.parts import MapParts
from sem_nerf_ros.storage.lineage import Lineage


class StorageApi:
    _parts: MapParts
    seed: int
    map_id: str
    frame_id: str
    journal_damage: str

    def save(
        self, path: str | os.PathLike[str], overwrite: bool = False, images: bool = True
    ) -> None:
        """Without `overwrite`, only an earlier state of this very map is replaced.

        With `images=False`, the file holds no camera images.
        """
        from sem_nerf_ros.storage import map_file, redaction  # only files need Zstandard

        self._parts.state.check_writable("save")
        validate_path(path)
        snapshot = self.snapshot()
        if not images:
            snapshot = redaction.remove_camera_images(snapshot)
        map_file.write_map(path, snapshot, overwrite)

    def snapshot(self) -> Snapshot:
        parts = self._parts
        parts.backbone.flush_pending_work()
        field = parts.backbone.create_snapshot()
        keyframes = parts.keyframe_store.create_snapshot()
        meta = {
            "map_id": self.map_id,
            "frame_id": self.frame_id,
            "seed": self.seed,
            "config": asdict(parts.state.config),
            "origin": parts.grid_frame.origin.tolist(),
            "steps": parts.backbone.step_count,
            "field": field.meta,
            **parts.scheduler.to_json(),
            **parts.sessions.to_json(),
            "lineage": parts.lineage.to_json(parts.state.revision),
            **keyframes.meta,
            **parts.label_store.to_json(),
            **parts.request_queue.to_json(),
            **parts.scene_collector.to_json(),
        }
        return Snapshot(meta, field.arrays | keyframes.arrays)

    def apply_edit(self, edit: Edit) -> None:
        """Replay a record that `on_edit` was given."""
        self._parts.state.check_writable("apply_edit")
        if not (isinstance(edit, dict) and edit.keys() >= {"kind", "token", "image_ids"}):
            raise InputError("edit must be a record that on_edit was given")
        self._parts.label_store.replay(edit)

    @property
    def on_edit(self) -> Callable[[Edit], None] | None:
        """Called with a record before each edit of labels or classes. Raising cancels the edit."""
        return self._parts.label_store.on_edit

    @on_edit.setter
    def on_edit(self, callback: Callable[[Edit], None] | None) -> None:
        if callback is not None and not callable(callback):
            raise InputError(f"on_edit must be a function or None, not {type(callback).__name__}")
        self._parts.label_store.on_edit = callback

    @property
    def edit_tokens(self) -> list[str]:
        return self._parts.label_store.edit_tokens

    @property
    def edit_serial(self) -> int:
        return len(self.edit_tokens)

    def _restore_snapshot(self, snapshot: Snapshot) -> None:
        parts = self._parts
        meta = snapshot.meta
        self.map_id = meta["map_id"]
        self.frame_id = meta["frame_id"]
        parts.grid_frame.origin = np.array(meta["origin"])
        parts.keyframe_store.restore_snapshot(snapshot)
        parts.label_store.restore(meta)
        parts.backbone.restore_snapshot(Snapshot(meta["field"], snapshot.arrays), meta["steps"])
        parts.request_queue.restore(meta)
        parts.scene_collector.restore(meta)
        parts.scheduler.restore(meta)
        parts.sessions.restore(meta)
        parts.lineage = Lineage(meta.get("lineage", ()), parts.state.revision)

    def _replay_journal(self, edits: list[Edit], damage: str) -> None:
        self.journal_damage = damage
        for edit in edits:
            self.apply_edit(edit)
        self._parts.backbone.flush_pending_work()
