"""A data set split into training and test frames. It is in memory, so reading is never timed."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from tqdm import tqdm

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.datasets.dataset import Dataset

MIN_FULL_SEQUENCE_LENGTH = 450  # frames; a shorter data set counts as already subsampled
FULL_SEQUENCE_STRIDE = 5
SHORT_SEQUENCE_STRIDE = 2
MIN_HALVED_WIDTH_PX = 640  # the paper halves its 640x480 images


@dataclass(frozen=True)
class SceneFrames:
    camera: Camera
    poses: np.ndarray  # (n, 4, 4) camera to world
    images: dict[str, np.ndarray]  # (n, h, w, ...) by stream

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> SceneFrames:
        reader = dataset.read_ahead()
        frames = list(
            tqdm(reader, "Reading", len(dataset), unit="frame", disable=None, leave=False)
        )
        images = {
            stream: np.stack([getattr(frame, stream) for frame in frames])
            for stream in dataset.streams
        }
        return cls(dataset.camera, dataset.poses, images)

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def labels(self) -> np.ndarray:
        return self.images["labels"]

    @cached_property
    def points(self) -> np.ndarray:
        """(n, h, w, 3): the true surface point of each pixel, in the world frame."""
        camera_points = map(self.camera.unproject, self.images["depth"])
        return np.stack(list(map(transform_points, self.poses, camera_points)))

    @cached_property
    def surface_labels(self) -> np.ndarray:
        """The labels, with void where there is no depth."""
        return np.where(self.images["depth"] > 0, self.labels, 0)

    def subsample(self, pixel_count: int, max_frame_count: int) -> SceneFrames:
        """Return evenly spaced frames with about `pixel_count` pixels in total."""
        indices = np.unique(np.linspace(0, len(self) - 1, max_frame_count).round().astype(int))
        stride = max(1, round((len(indices) * self.labels[0].size / pixel_count) ** 0.5))
        images = {
            stream: stack[:, ::stride, ::stride][indices] for stream, stack in self.images.items()
        }
        return SceneFrames(self.camera.strided(stride), self.poses[indices], images)


@dataclass(frozen=True)
class Scene:
    name: str
    train: SceneFrames
    test: SceneFrames
    class_names: dict[int, str]  # by class id
    teacher_labels: np.ndarray | None = None  # a segmenter's, for the training frames

    @classmethod
    def from_dataset(cls, name: str, dataset: Dataset, every: int | None = None) -> Scene:
        """Split `dataset` as the paper does: with `every` 5, frames 0, 5... train, 2, 7... test."""
        is_full_sequence = len(dataset) >= MIN_FULL_SEQUENCE_LENGTH
        stride = every or (FULL_SEQUENCE_STRIDE if is_full_sequence else SHORT_SEQUENCE_STRIDE)
        if "labels" not in dataset.streams or not dataset.has_poses:
            raise InputError(
                f"{name} needs poses and true labels (semantic_class/) to be scored against"
            )
        if len(dataset) <= stride // 2:
            raise InputError(f"{name} has {len(dataset)} frames, too few to keep any for testing")
        if dataset.camera.width >= MIN_HALVED_WIDTH_PX:
            dataset = dataset.subsample_pixels(2)
        train_indices = np.arange(0, len(dataset), stride)
        test_indices = np.arange(stride // 2, len(dataset), stride)
        train = SceneFrames.from_dataset(dataset.select_frames(train_indices))
        test = SceneFrames.from_dataset(dataset.select_frames(test_indices))
        if not (train.labels.any() and test.labels.any()):
            raise InputError(f"the training or test labels of {name} are all void")
        return cls(name, train, test, dict(dataset.names))

    def attach_teacher(self, predictions: Dataset, every: int | None = None) -> Scene:
        """Return a copy with a segmenter's label images, which must use the true class ids."""
        teacher_scene = Scene.from_dataset(self.name, predictions.select_streams("labels"), every)
        return replace(self, teacher_labels=teacher_scene.train.labels)

    @cached_property
    def class_ids(self) -> np.ndarray:
        """The class ids in either split."""
        label_images = [*self.train.labels, *self.test.labels]
        class_ids = np.unique(np.concatenate([np.unique(image) for image in label_images]))
        return class_ids[class_ids > 0]

    @cached_property
    def checksum(self) -> int:
        checksum = zlib.crc32(repr(self.train.camera).encode())
        for frames in (self.train, self.test):
            for array in (frames.poses, *frames.images.values()):
                checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        if self.teacher_labels is not None:
            checksum = zlib.crc32(self.teacher_labels.data, checksum)
        return checksum

    def select_click_images(self) -> dict[str, np.ndarray]:
        """Return the training images without true labels, and with the teacher's if it has any."""
        if "depth" not in self.train.images:
            raise InputError(
                f"{self.name} has no depth, so its pixels cannot be turned into clicks on a surface"
            )
        images = {**self.train.images, "labels": self.teacher_labels}
        return {stream: stack for stream, stack in images.items() if stack is not None}

    def describe(self) -> str:
        camera = self.train.camera
        return (
            f"{len(self.train)} training and {len(self.test)} test frames "
            f"of {camera.width}x{camera.height}, {len(self.class_ids)} classes"
        )
