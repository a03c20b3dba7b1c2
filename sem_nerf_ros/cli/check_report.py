"""The statistics and problems that `sem-nerf check` collects from an input's frames."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from sem_nerf_ros.core.config import Config
from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.sensors.consistency import ConsistencyTest

DEPTH_SAMPLE_STRIDE_PX = 8
MAX_PRINTED_CAMERAS = 8


class CheckReport:
    def __init__(self, config: Config) -> None:
        self.problems: list[str] = []
        self.suggested_settings: dict[str, Any] = {}
        self.frame_count = 0
        self._stream_counts: Counter[str] = Counter()
        self._cameras: dict[Camera, None] = {}  # an ordered set
        self._class_ids: set[int] = set()
        self._median_depths_m: list[float] = []
        self._valid_depth_fractions: list[float] = []
        self._config = config
        self._has_mappable_frame = False

    def record_frame(self, camera: Camera, images: Images, is_late: bool = False) -> None:
        """A late frame only adds labels to a frame that was already recorded."""
        if images.labels is not None:
            self._stream_counts["labels"] += 1
            self._class_ids.update(np.flatnonzero(np.bincount(images.labels.ravel())).tolist())
        if is_late:
            return
        self.frame_count += 1
        self._cameras[camera] = None
        if images.color is not None:
            self._stream_counts["colour"] += 1
        if images.depth is not None:
            self._record_depth(images.depth)
        self._has_mappable_frame = self._has_mappable_frame or self._is_mappable(images)

    def print_summary(self, consistency_tests: Mapping[str, ConsistencyTest]) -> None:
        """Print the statistics, add the problems that they show, and print all problems."""
        stream_counts = [
            f"{count} with {stream}" for stream, count in sorted(self._stream_counts.items())
        ]
        print(f"Frames: {self.frame_count}", *stream_counts, sep=", ")
        for camera in list(self._cameras)[:MAX_PRINTED_CAMERAS]:
            print(
                f"Camera: {camera.width}x{camera.height}, fx {camera.fx:.1f}, "
                f"fy {camera.fy:.1f}, cx {camera.cx:.1f}, cy {camera.cy:.1f}"
            )
            self._check_camera(camera)
        self._summarize_depth()
        if self._stream_counts["labels"]:
            print(f"Classes: {len(self._class_ids - {0})}")
        for source, consistency in consistency_tests.items():
            self._summarize_consistency(source, consistency)
        if not self.frame_count and not self.problems:
            self.problems.append("no frame could be used")
        elif self.frame_count and not self._has_mappable_frame:
            self.problems.append(
                f"no frame holds anything to map between min_depth ({self._config.min_depth:g} m) "
                f"and max_depth ({self._config.max_depth:g} m)"
            )
        print("\nProblems:" if self.problems else "\nNo problems.")
        for problem in self.problems:
            print(f"  - {problem}")

    def _is_mappable(self, images: Images) -> bool:
        if images.depth is not None:
            is_in_range = (images.depth >= self._config.min_depth) & (
                images.depth <= self._config.max_depth
            )
            return bool((is_in_range & (images.depth > 0)).any())
        return images.color is not None or bool(np.any(images.labels))

    def _check_camera(self, camera: Camera) -> None:
        """Add the errors with which the mapper would refuse the frames of `camera`."""
        from sem_nerf_ros.keyframes.pixels import TILE_BYTES, count_tiles  # it imports Numba

        frame_mb = count_tiles(camera.width, camera.height) * TILE_BYTES / 2**20
        if 2 * frame_mb > self._config.keyframe_memory:
            self.problems.append(
                f"keyframe_memory is too small for two frames of {frame_mb:.1f} MB"
            )
        try:
            camera.check_field_of_view()
        except InputError as error:
            self.problems.append(str(error))

    def _record_depth(self, depth: np.ndarray) -> None:
        self._stream_counts["depth"] += 1
        sample = depth[::DEPTH_SAMPLE_STRIDE_PX, ::DEPTH_SAMPLE_STRIDE_PX]
        is_valid = sample > 0
        self._valid_depth_fractions.append(float(is_valid.mean()))
        if is_valid.any():
            self._median_depths_m.append(float(np.median(sample[is_valid])))

    def _summarize_depth(self) -> None:
        if self._median_depths_m:
            median_depth_m = np.median(self._median_depths_m)
            valid_fraction = np.mean(self._valid_depth_fractions)
            print(f"Depth: median {median_depth_m:.2f} m, {valid_fraction:.0%} of pixels valid")
        elif self._stream_counts["depth"]:
            self.problems.append("no depth image has a valid pixel")

    def _summarize_consistency(self, source: str, consistency: ConsistencyTest) -> None:
        for finding in consistency.update_findings():
            self.problems.append(f"{source}: {finding.message}" if source else finding.message)
            self.suggested_settings |= finding.settings
        title = f"Poses of {source}" if source else "Poses"
        if consistency.match_fraction is not None:
            print(f"{title}: {consistency.match_fraction:.0%} of depths agree between views")
        elif consistency.has_posed_views:
            print(f"{title}: the views have too little motion or overlap to test them")
