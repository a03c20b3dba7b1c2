"""The whole algorithm: frames become keyframes, keyframes train a field, and labels name it.

`add_frame`, `correct_poses` and `train` hold the algorithm. `MapParts` builds the parts that they
call, and the base classes in `api` hold the other public methods.
"""

from __future__ import annotations

import math
import os
import secrets
import time

import numpy as np
from numpy.typing import ArrayLike

from sem_nerf_ros.compute.device import Device
from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import validate_pose
from sem_nerf_ros.core.results import AddedFrame, Keyframe, Snapshot
from sem_nerf_ros.core.validation import (
    validate_integer,
    validate_number,
    validate_path,
    validate_type,
)
from sem_nerf_ros.keyframes.selection import should_add_keyframe
from sem_nerf_ros.keyframes.store import get_stream_mask
from sem_nerf_ros.keyframes.validation import validate_images
from sem_nerf_ros.mapping.api.classes import ClassesApi
from sem_nerf_ros.mapping.api.features import FeaturesApi
from sem_nerf_ros.mapping.api.labels import LabelsApi
from sem_nerf_ros.mapping.api.localization import LocalizationApi
from sem_nerf_ros.mapping.api.navigation import NavigationApi
from sem_nerf_ros.mapping.api.reading import ReadingApi
from sem_nerf_ros.mapping.api.status import StatusApi
from sem_nerf_ros.mapping.api.storage import StorageApi
from sem_nerf_ros.mapping.frame_backlog import PosedFrame
from sem_nerf_ros.mapping.parts import MapParts
from sem_nerf_ros.mapping.warm_up import run_all_kernels
from sem_nerf_ros.slam.drift_correction import Placement

INDEXING_STEP_COUNT = 1000  # until then, only a search indexes keyframes for relocalisation


class Mapper(
    ClassesApi,
    FeaturesApi,
    LabelsApi,
    LocalizationApi,
    NavigationApi,
    ReadingApi,
    StatusApi,
    StorageApi,
):
    """One thread owns a mapper. Bad input raises `InputError` and changes nothing."""

    def __init__(
        self, config: Config | None = None, seed: int = 0, device: str | Device = "auto"
    ) -> None:
        self.seed = _validate_seed(seed)
        config = Config() if config is None else validate_type("config", config, Config)
        self._requested_device = _validate_device(device)
        self.map_id = secrets.token_hex(8)
        self.frame_id = "map"
        self.journal_damage = ""  # which edits `load` could not read, if any
        self._failure = ""
        self._parts = MapParts(config, self.seed, device)
        self._backbone = self._parts.backbone

    def add_frame(
        self,
        camera: Camera,
        pose: ArrayLike | None,
        stamp: float | None = None,
        depth: ArrayLike | None = None,
        color: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        source: str = "",
    ) -> AddedFrame:
        """Place a frame in the map, and integrate it. `pose` is in the world frame of `source`.

        A frame that cannot be placed changes nothing; see `get_localization`. It is integrated
        later if a frame that continues its poses is placed.
        Images that come later for a keyframe's stamp, camera and pose are added to it, and their
        labelled pixels replace earlier ones. Without `stamp`, a source's frames count 0, 1, 2, ...
        """
        parts = self._parts
        validate_type("camera", camera, Camera).check_field_of_view()
        source = str(validate_type("source", source, str))
        images = validate_images(camera, depth, color, labels)
        parts.keyframe_store.validate_frame_size(camera)
        pose = None if pose is None else validate_pose(pose)
        if stamp is None:
            stamp = parts.matcher.get_default_stamp(camera, pose, images, source)
        stamp = validate_number("stamp", stamp)

        # 1. Find the pose in the map's frame, unless the images only complete a keyframe.
        keyframe = parts.matcher.find_late_keyframe(camera, pose, stamp, images, source)
        is_late = keyframe is not None
        if keyframe is not None:
            placement = Placement(keyframe.pose.copy())
        elif pose is None:
            placement = parts.placer.track_frame(camera, stamp, images, source)
        else:
            placement = parts.placer.place_frame(camera, pose, stamp, images, source)
        parts.integrator.remove_keyframes(placement.removed_ids)
        if placement.pose is None:
            conflict = "" if pose is None else self.get_localization(source).message
            return AddedFrame(None, False, conflict)
        map_pose = placement.pose
        if not is_late:
            parts.pose_history.record_pose(source, stamp, map_pose)
        if self.read_only:
            parts.tracker.record_pose(source, stamp, map_pose)
            return AddedFrame(map_pose, False)

        # 2. Correct the keyframes that were mapped while the source was off, and add the frames
        # that had to wait for this one.
        parts.corrector.apply_external_poses(placement.moved_keyframes)
        if pose is not None:
            for frame, is_revisit in parts.placer.pop_backlog(source):
                parts.pose_history.record_pose(source, frame.stamp, frame.pose)
                self._offer_keyframe(frame, source, is_revisit)
        parts.scheduler.queue_replacement(parts.sessions.pop_verified_keyframes())
        if not is_late:
            parts.tracker.record_pose(source, stamp, map_pose)

        # 3. Add the images to the keyframe that they belong to, if there is one.
        keyframe = keyframe or parts.matcher.find_keyframe(camera, map_pose, stamp, source)
        if keyframe is not None:
            if new_images := parts.matcher.select_new_images(keyframe, images):
                parts.integrator.integrate_images(keyframe, new_images)
                return AddedFrame(keyframe.pose.copy(), True)
            map_pose = parts.refiner.get_refined_pose(keyframe.id, map_pose)
        if is_late or not get_stream_mask(images):
            return AddedFrame(map_pose, False)

        # 4. Otherwise make the frame a keyframe, if it shows something new or something has left.
        frame = PosedFrame(camera, map_pose, stamp, images)
        is_keyframe = self._offer_keyframe(frame, source, placement.is_revisit, pose is None)
        return AddedFrame(map_pose.copy(), is_keyframe)

    def correct_poses(self, stamps: ArrayLike, poses: ArrayLike, source: str = "") -> int:
        """Close a loop: move the keyframes that a corrected path covers, and return how many.

        `poses` are in the world frame of `source`. `train` then rebuilds the map.
        """
        parts = self._parts
        parts.state.check_writable("correct_poses")
        parts.localizer.check_correctable(validate_type("source", source, str))
        has_transform = parts.sessions.has_transform(source)
        keyframe_poses = parts.pose_history.compute_corrected_poses(
            stamps, poses, source, validate_pose if has_transform else parts.state.validate_pose
        )
        moved_count = parts.corrector.apply_external_poses(
            parts.sessions.transform_correction(source, stamps, poses, keyframe_poses)
        )
        if moved_count:
            parts.drift_remover.record_external_correction()
        return moved_count

    def train(self, seconds: float | None = None, steps: int | None = None) -> int:
        """Train until either limit is reached, and return the number of steps.

        A step that fails ends the call; see `failure`.
        """
        parts = self._parts
        seconds, steps = _validate_limits(seconds, steps)
        is_named_device = isinstance(self._requested_device, str)
        if (seconds or steps) and self.config.backbone == "grid" and is_named_device:
            # Some kernels first run much later, and compiling them then would break a time limit.
            self.warm_up(self._requested_device)
        deadline = math.inf if seconds is None else time.perf_counter() + seconds

        # 1. Bring the field in line with corrected poses. `seconds=0` sets no limit on this.
        self._sync_features()
        while self.is_rebuilding:
            parts.scheduler.advance_rebuild()
            parts.state.record_change()
            if seconds and time.perf_counter() > deadline:
                return 0
        if steps is not None or not seconds:  # under a time limit alone, it is done between steps
            self._backbone.flush_pending_work()
        if self._backbone.step_count > INDEXING_STEP_COUNT:
            parts.relocaliser.update_index(deadline)

        # 2. Run maintenance while any is due, and training steps otherwise.
        step_count = 0
        while self.keyframes and step_count != steps and time.perf_counter() < deadline:
            self._failure = ""
            if parts.drift_remover.has_pending_work:
                parts.corrector.apply_external_poses(parts.drift_remover.advance())
                self._sync_features()
                continue
            refined_poses = parts.scheduler.advance(self._backbone.step_count)
            if refined_poses is not None:
                parts.corrector.move_keyframes(refined_poses)
                parts.state.record_change()
                self._sync_features()
                continue
            try:
                self._backbone.train_step()
            except parts.device.recoverable_errors as error:
                self._failure = f"a training step failed: {error}"
                break
            step_count += 1
            if parts.feature_scheduler:
                parts.feature_scheduler.advance(deadline)
        if step_count:
            parts.state.record_training()
        return step_count

    def _offer_keyframe(
        self, frame: PosedFrame, source: str, is_revisit: bool, is_tracked: bool = False
    ) -> bool:
        """Store and fuse `frame` if it qualifies as a keyframe, and return whether it does."""
        parts = self._parts
        store = parts.keyframe_store
        camera, pose, stamp, images = frame
        render = self._backbone.render_probe
        if not (
            parts.change_detector.detect_ghost(camera, pose, images.depth, stamp)
            or should_add_keyframe(store, render, camera, pose, stamp, images, is_revisit)
        ):
            return False
        keyframe = Keyframe(store.next_id, stamp, source, camera, pose)
        parts.integrator.integrate_images(keyframe, images, is_revisit)
        parts.sessions.record_keyframe(source, keyframe.id)
        parts.drift_remover.record_keyframe(keyframe, is_tracked)
        return True

    def _sync_features(self) -> None:
        """Keyframes may have been added, moved or replaced."""
        if self._parts.feature_scheduler:
            self._parts.feature_scheduler.prepare_training(self.is_rebuilding)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], device: str = "auto", read_only: bool = False
    ) -> Mapper:
        """With `read_only`, frames are localised but not integrated, and edits are refused."""
        from sem_nerf_ros.storage import map_file

        validate_path(path)
        validate_type("read_only", read_only, bool)
        stored = map_file.read_stored_map(path)
        mapper = cls.restore(stored.snapshot, device)
        mapper._replay_journal(stored.edits, stored.journal_damage)
        mapper._parts.state.is_read_only = read_only
        return mapper

    @classmethod
    def restore(cls, snapshot: Snapshot, device: str | Device = "auto") -> Mapper:
        meta = validate_type("snapshot", snapshot, Snapshot).meta
        mapper = cls(Config.from_dict(meta["config"]), meta["seed"], device)
        mapper._restore_snapshot(snapshot)
        return mapper

    @classmethod
    def warm_up(cls, device: str | Device = "auto") -> None:
        """Compile every kernel, or load it from the cache, so that no later call waits."""
        run_all_kernels(cls, _validate_device(device))


def _validate_seed(seed: int) -> int:
    if not (isinstance(seed, int | np.integer) and 0 <= seed < 1 << 63):
        raise InputError(f"the seed is {seed!r}; it must be a whole number of 0 or more")
    return int(seed)


def _validate_device(device: str | Device) -> str | Device:
    return device if isinstance(device, Device) else validate_type("device", device, str)


def _validate_limits(seconds: float | None, steps: int | None) -> tuple[float | None, int | None]:
    if seconds is None and steps is None:
        raise InputError("train needs seconds or steps")
    if seconds is not None:
        seconds = validate_number("seconds", seconds, 0, math.inf)
    if steps is not None:
        steps = validate_integer("steps", steps)
    return seconds, steps
