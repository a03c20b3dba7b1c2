"""Frames that could not be placed, kept until their source's transform is found."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Images
from sem_nerf_ros.keyframes.selection import NEW_VIEW_DISTANCE_RAD
from sem_nerf_ros.keyframes.store import compute_view_distance

MAX_BYTE_COUNT = 128 << 20  # for each source
MAX_SPACING_RAD = 1.0  # a view distance; farther apart, frames do not overlap


class PosedFrame(NamedTuple):
    camera: Camera
    pose: np.ndarray  # (4, 4)
    stamp: float
    images: Images


class BacklogEntry(NamedTuple):
    frame: PosedFrame  # its pose is in the source's world frame
    segment_stamp: float  # the same for frames with no pose discontinuity between them


class FrameBacklog:
    """Holds the frames of one source, oldest first, at the spacing of keyframes."""

    def __init__(self) -> None:
        self.entries: list[BacklogEntry] = []
        self._spacing_rad = NEW_VIEW_DISTANCE_RAD

    def add_frame(self, frame: PosedFrame, segment_stamp: float) -> None:
        """Copy `frame` if its view is new. A full backlog keeps its extent at a lower density."""
        if frame.images.depth is None:
            self._attach_images(frame)
            return
        poses = [entry.frame.pose for entry in self.entries if entry.segment_stamp == segment_stamp]
        distances_rad = compute_view_distance(np.reshape(poses, (-1, 4, 4)), frame.pose)
        if (distances_rad < self._spacing_rad).any():
            return
        copy = frame._replace(pose=frame.pose.copy(), images=Images(**_copy_streams(frame.images)))
        self.entries.append(BacklogEntry(copy, segment_stamp))
        if sum(_count_bytes(entry.frame.images) for entry in self.entries) > MAX_BYTE_COUNT:
            del self.entries[1::2]
            self._spacing_rad = min(2 * self._spacing_rad, MAX_SPACING_RAD)

    def _attach_images(self, late: PosedFrame) -> None:
        for index, (frame, segment_stamp) in enumerate(self.entries):
            if frame.stamp == late.stamp and frame.camera == late.camera:
                images = replace(frame.images, **_copy_streams(late.images))
                self.entries[index] = BacklogEntry(frame._replace(images=images), segment_stamp)


def _copy_streams(images: Images) -> dict[str, np.ndarray]:
    return {name: image.copy() for name, image in vars(images).items() if image is not None}


def _count_bytes(images: Images) -> int:
    return sum(image.nbytes for image in vars(images).values() if image is not None)
