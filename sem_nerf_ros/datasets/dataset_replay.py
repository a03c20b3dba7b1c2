"""Reading a data set's frames through the input checks that messages get in the frame pipeline."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.datasets.dataset import Dataset
from sem_nerf_ros.sensors.consistency import ConsistencyTest
from sem_nerf_ros.sensors.images import check_depth_scale
from sem_nerf_ros.sensors.settings import SensorSettings


class DatasetFrame(NamedTuple):
    stamp: float
    pose: np.ndarray | None
    images: Images


class DatasetReplay:
    def __init__(self, dataset: Dataset, settings: SensorSettings) -> None:
        self.consistency = ConsistencyTest(settings)
        self.frame_errors = list(dataset.frame_errors)  # one message for each skipped frame
        self._dataset = dataset
        self._settings = settings
        self._poses = list(dataset.poses) if dataset.has_poses else [None] * len(dataset)
        self._scale_warnings: list[str] = []

    def list_problems(self) -> list[str]:
        """Return the warning of a depth scale that is atypical in most frames."""
        return (
            self._scale_warnings[:1] if len(self._scale_warnings) > len(self._dataset) / 2 else []
        )

    def check_error_count(self) -> None:
        """Raise InputError if most frames were skipped."""
        frame_count = len(self._dataset) + len(self._dataset.frame_errors)
        if len(self.frame_errors) > frame_count / 2:
            raise InputError(f"{self.frame_errors[-1]}; most frames have such an error")

    def read_frames(self) -> Iterator[DatasetFrame]:
        """Yield the frames that can be read, and add the others to `frame_errors`."""
        for index, future in enumerate(self._dataset.submit_reads()):
            frame = self._dataset.stamps[index].item(), self._poses[index]
            try:
                images = future.result()
                if images.depth is not None:
                    if warning := check_depth_scale(images.depth, self._settings.depth_scale):
                        self._scale_warnings.append(warning)
            except InputError as error:
                self.frame_errors.append(str(error))
                continue
            self.consistency.record_labels(images.labels)
            if self.consistency.record_pose(*frame):
                self._add_view(index, images)
            yield DatasetFrame(*frame, images)

    def sample_views(self, view_count: int) -> None:
        """Give the consistency test its first views, and read no other images."""
        dataset = self._dataset.select_streams("depth", "color")
        if "depth" not in dataset.streams:
            return
        for index, pose in enumerate(self._poses):
            is_view = self.consistency.record_pose(dataset.stamps[index].item(), pose)
            if is_view and self.consistency.view_count == view_count:
                break
            if is_view:
                with suppress(InputError):  # `read_frames` reports it
                    self._add_view(index, dataset.read_images(index))

    def _add_view(self, index: int, images: Images) -> None:
        dataset = self._dataset
        stamp_s = dataset.stamps[index].item()
        pose = self._poses[index]
        self.consistency.add_view(dataset.camera, stamp_s, pose, images, dataset.depth_scale)
