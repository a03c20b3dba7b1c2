"""A posed image sequence from one camera, read one frame at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.results import Images

ImageReader = Callable[[int], np.ndarray]  # from a frame index to an image


@dataclass(frozen=True)
class Dataset:
    camera: Camera
    poses: np.ndarray  # (n, 4, 4) T_world_camera in optical axes; NaN if the data set has none
    stamps: np.ndarray  # (n,) seconds
    readers: Mapping[str, ImageReader]  # by field name of `Images`
    names: Mapping[int, str] = field(default_factory=dict)  # by class id
    warnings: tuple[str, ...] = ()  # what was assumed or skipped when it was opened
    frame_errors: tuple[str, ...] = ()  # the bad rows and missing files of skipped frames
    depth_scale: float = 1000.0  # values per metre in the depth files

    def __len__(self) -> int:
        return len(self.poses)

    @property
    def streams(self) -> tuple[str, ...]:
        """Which of depth, color and labels every frame has."""
        return tuple(self.readers)

    @property
    def has_poses(self) -> bool:
        return not np.isnan(self.poses).all()

    def get_present_names(self, labels: np.ndarray) -> dict[int, str]:
        """Return the names of the classes that occur in the (h, w) `labels`, by id."""
        class_ids = np.flatnonzero(np.bincount(labels.ravel())).tolist()
        return {class_id: self.names[class_id] for class_id in class_ids if class_id in self.names}

    def read_images(self, frame_index: int) -> Images:
        return Images(**{stream: reader(frame_index) for stream, reader in self.readers.items()})

    def read_ahead(self) -> Iterator[Images]:
        """Yield every frame in order, while another thread decodes the next."""
        return (future.result() for future in self.submit_reads())

    def submit_reads(self) -> Iterator[Future[Images]]:
        """Like `read_ahead`, but an error in one frame does not end the iteration."""
        with ThreadPoolExecutor(1, "read") as executor:
            current_images = executor.submit(self.read_images, 0)
            for frame_index in range(1, len(self)):
                next_images = executor.submit(self.read_images, frame_index)
                yield current_images
                current_images = next_images
            yield current_images

    def select_streams(self, *streams: str) -> Dataset:
        readers = {stream: reader for stream, reader in self.readers.items() if stream in streams}
        return replace(self, readers=readers)

    def select_frames(self, indices: np.ndarray) -> Dataset:
        def wrap_reader(reader: ImageReader) -> ImageReader:
            return lambda frame_index: reader(int(indices[frame_index]))

        readers = {stream: wrap_reader(reader) for stream, reader in self.readers.items()}
        return replace(
            self, poses=self.poses[indices], stamps=self.stamps[indices], readers=readers
        )

    def subsample_frames(self, step: int) -> Dataset:
        return self.select_frames(np.arange(0, len(self), step))

    def subsample_pixels(self, step: int) -> Dataset:
        """Keep every `step`th row and column of each image."""

        def wrap_reader(reader: ImageReader) -> ImageReader:
            return lambda frame_index: np.ascontiguousarray(reader(frame_index)[::step, ::step])

        readers = {stream: wrap_reader(reader) for stream, reader in self.readers.items()}
        return replace(self, camera=self.camera.strided(step), readers=readers)
