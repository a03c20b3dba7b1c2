"""`Mapper`'s settings and status."""

from __future__ import annotations

import numpy as np

from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import (
    Keyframe,
    Status,
)
from sem_nerf_ros.core.validation import validate_type
from sem_nerf_ros.mapping.parts import BYTES_PER_MB, MapParts


class StatusApi:
    _parts: MapParts
    _failure: str
    journal_damage: str

    def status(self) -> Status:
        backbone = self._parts.backbone
        store = self._parts.keyframe_store
        warnings = backbone.get_warnings()
        pose_conflict = self._parts.localizer.describe_conflicts()
        warnings += filter(None, (self._failure, pose_conflict, self.journal_damage))
        if store.evicted_count:
            warnings.append(
                f"keyframe_memory is full: the images of {store.evicted_count} keyframes were "
                "evicted; their surface stays in the map"
            )
        return Status(
            keyframes=len(store.keyframes),
            steps=backbone.step_count,
            loss=backbone.loss,
            converged=self.converged,
            field_bytes=backbone.byte_count,
            keyframe_bytes=store.byte_count,
            labelled_share=backbone.compute_labelled_fraction(self.config.min_confidence),
            warnings=tuple(warnings),
        )

    @property
    def config(self) -> Config:
        return self._parts.state.config

    @config.setter
    def config(self, config: Config) -> None:
        validate_type("config", config, Config)
        old = self.config
        if changed := [
            key for key in Config.IMMUTABLE_SETTINGS if getattr(config, key) != getattr(old, key)
        ]:
            raise InputError(f"{' and '.join(changed)} cannot change in a map that exists")
        self._parts.keyframe_store.set_budget(config.keyframe_memory * BYTES_PER_MB)
        self._parts.backbone.configure(config)
        self._parts.state.config = config

    @property
    def device(self) -> str:
        return self._parts.device.name

    @property
    def read_only(self) -> bool:
        return self._parts.state.is_read_only

    @property
    def origin(self) -> np.ndarray | None:
        return self._parts.state.origin

    @property
    def keyframes(self) -> dict[int, Keyframe]:
        return self._parts.keyframe_store.keyframes

    @property
    def converged(self) -> bool:
        """Whether `train` has nothing left to gain until new input comes."""
        if not self.keyframes:
            return True
        parts = self._parts
        schedulers = (parts.feature_scheduler, parts.scheduler, parts.drift_remover)
        has_pending_work = any(part and part.has_pending_work for part in schedulers)
        return not has_pending_work and parts.backbone.converged

    @property
    def is_rebuilding(self) -> bool:
        """Whether the field has yet to follow corrected poses. `train(seconds=0)` finishes that."""
        return self._parts.scheduler.is_rebuilding

    @property
    def failure(self) -> str:
        """Why the last training step failed, if it did."""
        return self._failure

    @property
    def revision(self) -> int:
        """Rises whenever anything that the map shows may have changed."""
        return self._parts.state.revision
