"""The pose of every mapped frame, kept relative to a keyframe so that it follows corrections."""

from __future__ import annotations

from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sem_nerf_ros.core.geometry.poses import invert_pose, to_quaternion
from sem_nerf_ros.storage.files import translate_os_errors

if TYPE_CHECKING:
    from collections.abc import Mapping

    from sem_nerf_ros.core.results import AddedFrame, Keyframe


class FrameRecord(NamedTuple):
    stamp: float  # seconds
    pose: np.ndarray  # (4, 4) camera to world, when the frame was added
    keyframe_id: int | None  # the keyframe that this frame became
    reference_id: int | None  # the newest earlier keyframe of the same source
    relative_pose: np.ndarray  # (4, 4) camera to that keyframe's camera


class FrameTrajectory:
    def __init__(self) -> None:
        self.lost_count = 0  # frames that tracking gave no pose
        self.conflicts: Counter[str] = Counter()  # rejected frames, by the mapper's message
        self._records: list[FrameRecord] = []
        self._keyframe_ids: dict[str, list[int]] = defaultdict(list)  # by source, oldest first

    def __len__(self) -> int:
        return len(self._records)

    def record_frame(
        self, keyframes: Mapping[int, Keyframe], stamp: float, source: str, added: AddedFrame
    ) -> None:
        """Call right after `add_frame`, with the mapper's `keyframes`."""
        if added.conflict:
            self.conflicts[added.conflict] += 1
            return
        if added.pose is None:
            self.lost_count += 1
            return
        earlier_ids = self._keyframe_ids[source]
        while earlier_ids and earlier_ids[-1] not in keyframes:
            earlier_ids.pop()
        reference_id = earlier_ids[-1] if earlier_ids else None
        reference_pose = np.eye(4) if reference_id is None else keyframes[reference_id].pose
        keyframe_id = max(keyframes) if added.is_keyframe else None
        if keyframe_id is not None and keyframes[keyframe_id].stamp == stamp:
            earlier_ids.append(keyframe_id)
        else:
            keyframe_id = None
        relative_pose = invert_pose(reference_pose) @ added.pose
        self._records.append(
            FrameRecord(stamp, added.pose, keyframe_id, reference_id, relative_pose)
        )

    def compute_poses(self, keyframes: Mapping[int, Keyframe]) -> list[np.ndarray]:
        """Return each frame's (4, 4) pose, given the mapper's final `keyframes`."""
        keyframe_poses = {keyframe.id: keyframe.pose for keyframe in keyframes.values()}
        # A keyframe that was evicted follows the next one, or else the previous one.
        for record in reversed(self._records):
            if record.keyframe_id in keyframe_poses and record.reference_id is not None:
                keyframe_pose = keyframe_poses[record.keyframe_id]
                reference_pose = keyframe_pose @ invert_pose(record.relative_pose)
                keyframe_poses.setdefault(record.reference_id, reference_pose)
        poses = []
        for record in self._records:
            if record.keyframe_id in keyframe_poses:
                pose = keyframe_poses[record.keyframe_id]
            elif record.reference_id in keyframe_poses:
                pose = keyframe_poses[record.reference_id] @ record.relative_pose
            else:
                pose = record.pose
            if record.keyframe_id is not None:
                keyframe_poses[record.keyframe_id] = pose
            poses.append(pose)
        return poses

    def write_tum_file(self, path: Path, keyframes: Mapping[int, Keyframe]) -> None:
        rows = [
            (record.stamp, *np.concatenate(to_quaternion(pose)))
            for record, pose in zip(self._records, self.compute_poses(keyframes))
        ]
        with translate_os_errors(f"write {path}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savetxt(path, rows, "%.6f", header="timestamp tx ty tz qx qy qz qw")
