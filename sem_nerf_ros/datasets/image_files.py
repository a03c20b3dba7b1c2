"""Reading a data set's image files into the camera of its first stream."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from sem_nerf_ros.core.errors import InputError
from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.datasets.listing import Listing
from sem_nerf_ros.sensors import codecs, encodings
from sem_nerf_ros.sensors.alignment import Aligner
from sem_nerf_ros.sensors.label_mapping import LabelMapping
from sem_nerf_ros.sensors.lens import Lens
from sem_nerf_ros.sensors.queued_frame import Viewpoint
from sem_nerf_ros.sensors.settings import SensorSettings
from sem_nerf_ros.storage.files import translate_os_errors


class ImageFileReader:
    """`cameras` has the camera of each stream, the first being that of the result."""

    def __init__(
        self,
        listing: Listing,
        cameras: Mapping[str, Camera],
        settings: SensorSettings,
        label_mapping: LabelMapping,
    ) -> None:
        self.camera = next(iter(cameras.values()))
        self.depth_scale = settings.depth_scale or listing.depth_scale
        self._files = listing.files
        self._cameras = cameras
        self._settings = settings
        self._label_mapping = label_mapping
        self._views = {stream: self._create_view(stream) for stream in cameras if stream != "depth"}
        # Colour and labels from another position need the depth of their frame.
        self._read_depth_file = lru_cache(maxsize=2)(self._decode_depth_file)

    def read_image(self, stream: str, frame_index: int) -> np.ndarray:
        """Colour that had to be resampled is RGBA. Errors name the file."""
        if stream == "depth":
            return self._read_depth(frame_index)
        path = self._files[stream][frame_index]
        if path is None:
            return np.zeros(self.camera.shape, np.uint16)
        view = self._views[stream]
        depth = None if view.T_lens_primary is None else self._read_depth(frame_index)
        aligner = Aligner(self.camera, depth)
        size = view.lens.camera.width, view.lens.camera.height
        with prefix_errors(path):
            image = self._decode_file(stream, path)
            encoding = encodings.get_file_encoding(image)
            if stream == "color":
                rgb = encodings.to_rgb(image, encoding)
                rgb = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)
                return aligner.align_color(rgb, view)
            values = encodings.to_label_values(image, encoding, self._settings)
            class_ids = self._label_mapping.convert_values(values)
            class_ids = cv2.resize(class_ids, size, interpolation=cv2.INTER_NEAREST_EXACT)
            return aligner.align_labels(class_ids, view)

    def check_ambiguous_void(self) -> str | None:
        """Return the label mapping's warning about the first label image."""
        path = next(filter(None, self._files.get("labels", ())), None)
        if path is None or self._label_mapping.names:
            return None
        with prefix_errors(path):
            values = self._decode_file("labels", path)
        return self._label_mapping.check_ambiguous_void(values) if values.ndim == 2 else None

    def _create_view(self, stream: str) -> Viewpoint:
        """The view has the result's focal length, since sampling a larger image would alias."""
        camera = self._cameras[stream]
        width = max(1, round(camera.width * self.camera.fx / camera.fx))
        height = max(1, round(camera.height * self.camera.fy / camera.fy))
        camera = camera.resized(width, height)
        if camera.shape == self.camera.shape and np.allclose(camera.matrix, self.camera.matrix):
            camera = self.camera
        view = Viewpoint(0, "", Lens(camera), None)
        has_depth = "depth" in self._cameras
        return view.apply_registration(self._settings.registration) if has_depth else view

    def _read_depth(self, frame_index: int) -> np.ndarray:
        return self._read_depth_file(self._files["depth"][frame_index]).copy()

    def _decode_depth_file(self, path: Path) -> np.ndarray:
        with prefix_errors(path):
            image = self._decode_file("depth", path)
            return encodings.to_metres(image, encodings.get_file_encoding(image), self.depth_scale)

    def _decode_file(self, stream: str, path: Path) -> np.ndarray:
        keep_indices = stream == "labels" and not self._settings.palette
        image = codecs.decode_file(memoryview(path.read_bytes()), stream != "color", keep_indices)
        height, width = image.shape[:2]
        camera = self._cameras[stream]
        if (height, width) != camera.shape:
            raise InputError(
                f"the image is {width}x{height}, but the first is {camera.width}x{camera.height}"
            )
        return image


def read_image_size(paths: list[Path | None]) -> tuple[int, int]:
    """Return the width and height of the first image that has a valid header."""
    errors = []
    for path in filter(None, paths):
        try:
            with prefix_errors(path):
                return codecs.read_file_size(memoryview(path.read_bytes()))
        except InputError as error:
            errors.append(error)
    raise errors[0]


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    with translate_os_errors(f"read {path}"):
        try:
            yield
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
