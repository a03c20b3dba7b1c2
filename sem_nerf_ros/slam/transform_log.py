"""The transform that each past frame of a source was placed with, for input that arrives later."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from sem_nerf_ros.core.geometry.poses import invert_pose

MAX_ENTRY_COUNT = 1 << 15  # beyond it, the older half is dropped
NO_REFERENCE = -1


@dataclass
class LogEntry:
    stamp: float
    T_map_source: np.ndarray | None  # None if the frame was not placed
    map_pose: np.ndarray | None = None
    reference_id: int = NO_REFERENCE  # the keyframe that it was registered with

    def is_fixed(self, movable_ids: Collection[int]) -> bool:
        return self.reference_id != NO_REFERENCE and self.reference_id not in movable_ids


class TransformLog:
    """It stays empty while the transform is the identity, as in the first pass over a scene."""

    def __init__(self) -> None:
        self.entries: list[LogEntry] = []  # by rising stamp

    def append(self, entry: LogEntry) -> None:
        if self.entries and entry.stamp < self.entries[-1].stamp:
            return
        self.entries.append(entry)
        if len(self.entries) > MAX_ENTRY_COUNT:
            del self.entries[: MAX_ENTRY_COUNT // 2]

    def replace_entry(self, entry: LogEntry) -> None:
        """Replace the entry that has the stamp of `entry`, if there is one."""
        index = bisect_right(self.entries, entry.stamp, key=lambda other: other.stamp)
        if index and self.entries[index - 1].stamp == entry.stamp:
            self.entries[index - 1] = entry

    def get_transform(self, stamp: float) -> np.ndarray | None:
        """Return the T_map_source of the last frame up to `stamp`; before all, the identity."""
        index = bisect_right(self.entries, stamp, key=lambda entry: entry.stamp)
        return self.entries[index - 1].T_map_source if index else np.eye(4)

    def apply_path(
        self,
        path: Mapping[float, np.ndarray],
        movable_ids: Collection[int],
        starts_in_map_frame: bool,
    ) -> np.ndarray | None:
        """Recompute the transforms for a corrected `path`: poses in the source's frame, by stamp.

        A corrected path has no jumps, so one transform serves for all of it, except that frames
        keep their poses if they were registered with a keyframe that the path does not move.
        Returns the transform for new frames, or None if the present one stays.
        """
        start, end = min(path), max(path)
        covered = [
            entry
            for entry in self.entries
            if start <= entry.stamp <= end and entry.T_map_source is not None
        ]
        fixed_transforms = {
            entry.stamp: entry.map_pose @ invert_pose(path[entry.stamp])
            for entry in covered
            if entry.is_fixed(movable_ids) and entry.stamp in path
        }
        T_map_source = None
        if fixed_transforms:
            T_map_source = next(iter(fixed_transforms.values()))
        elif starts_in_map_frame and start < self.entries[0].stamp:
            T_map_source = np.eye(4)
        elif covered:
            T_map_source = covered[0].T_map_source
        for entry in covered:
            entry.T_map_source = T_map_source = fixed_transforms.get(entry.stamp, T_map_source)
        if any(entry.stamp > end and entry.is_fixed(movable_ids) for entry in self.entries):
            return None
        return T_map_source
