"""Corrects a map that the built-in tracker makes: it closes loops, and levels it by the floor."""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial.transform import Rotation

from sem_nerf_ros.core.geometry.camera import Camera
from sem_nerf_ros.core.geometry.poses import transform_points
from sem_nerf_ros.core.results import Cloud, Images, Keyframe
from sem_nerf_ros.keyframes.noise import estimate_depth_noise
from sem_nerf_ros.keyframes.store import KeyframeStore
from sem_nerf_ros.navigation.ground import NORMAL_CONE_COS, Z_AXIS, find_ground
from sem_nerf_ros.slam.image_pyramid import NORMAL, ImagePyramid
from sem_nerf_ros.slam.loop_detection import LoopCloser, Poses
from sem_nerf_ros.slam.relocalisation import Relocaliser

FIRST_MIN_TILT_RAD = math.radians(0.25)  # a smaller tilt of the first frame is left
MIN_TILT_RAD = math.radians(1)  # the same for a map, which has to be rebuilt
FIRST_CHECK_KEYFRAME_COUNT = 8  # the tilt is checked again whenever their number has doubled
MAX_SAMPLED_KEYFRAME_COUNT = 24
SAMPLED_LEVEL = 2
MIN_CAMERA_UP_COS = math.cos(math.radians(55))  # of a floor's normal; a wall may be beyond it
FLOOR_BAND_M = 0.05
MIN_FLOOR_FRACTION = 0.03  # of the points


class DriftRemover:
    def __init__(self, keyframe_store: KeyframeStore, relocaliser: Relocaliser) -> None:
        self._keyframe_store = keyframe_store
        self._loop_closer = LoopCloser(keyframe_store, relocaliser)
        self._is_frame_free = False  # no given pose, nor a stored map, defines the map's frame
        self._next_check_count = FIRST_CHECK_KEYFRAME_COUNT

    @property
    def has_pending_work(self) -> bool:
        return self._loop_closer.has_pending_work or self._is_levelling_due

    @property
    def _is_levelling_due(self) -> bool:
        return self._is_frame_free and len(self._keyframe_store.keyframes) >= self._next_check_count

    def level_first_pose(self, camera: Camera, images: Images, pose: np.ndarray) -> np.ndarray:
        """Return the `pose` of an empty map's first frame, rotated so that its floor is level."""
        assert images.depth is not None
        self._is_frame_free = True
        grid_frame = self._keyframe_store.grid_frame
        noise = estimate_depth_noise(images.depth, grid_frame.min_depth)
        pyramid = ImagePyramid.from_images(camera, Images(images.depth), grid_frame, noise)
        T_level_map = _estimate_levelling([pyramid], [pose], FIRST_MIN_TILT_RAD)
        return pose if T_level_map is None else T_level_map @ pose

    def record_keyframe(self, keyframe: Keyframe, is_tracked: bool) -> None:
        if is_tracked:
            self._loop_closer.record_keyframe(keyframe)
        else:
            self._is_frame_free = False

    def record_external_correction(self) -> None:
        """A corrected path has moved keyframes, and takes precedence."""
        self._is_frame_free = False
        self._loop_closer.reset()

    def advance(self) -> Poses:
        """Do one slice of the pending work, and return any new poses by keyframe id."""
        if self._loop_closer.has_pending_work:
            if poses := self._loop_closer.advance():
                self._next_check_count = 1
            return poses
        return self._level_map()

    def _level_map(self) -> Poses:
        store = self._keyframe_store
        self._next_check_count = 2 * len(store.keyframes)
        stride = math.ceil(len(store.keyframes) / MAX_SAMPLED_KEYFRAME_COUNT)
        sampled = list(store.keyframes.values())[::stride]
        pyramids = [ImagePyramid.from_keyframe(store, keyframe.id) for keyframe in sampled]
        poses = [keyframe.pose for keyframe in sampled]
        T_level_map = _estimate_levelling(pyramids, poses, MIN_TILT_RAD)
        if T_level_map is None:
            return {}
        self._loop_closer.transform_graph(T_level_map)
        return {key: T_level_map @ keyframe.pose for key, keyframe in store.all_keyframes.items()}


def _estimate_levelling(
    pyramids: list[ImagePyramid], poses: list[np.ndarray], min_tilt_rad: float
) -> np.ndarray | None:
    """Return the (4, 4) rotation about the origin that levels the ground, or None if it is."""
    cloud = _create_cloud(pyramids, poses)
    ground = find_ground(cloud, np.stack(poses)[:, :3, :3])
    if ground is None or ground.up[2] > math.cos(min_tilt_rad):
        return None
    is_on_plane = np.abs(ground.compute_heights(cloud.points)) < FLOOR_BAND_M
    if np.mean(is_on_plane & (cloud.normals @ ground.up > NORMAL_CONE_COS)) < MIN_FLOOR_FRACTION:
        return None
    T_level_map = np.eye(4)
    T_level_map[:3, :3] = Rotation.align_vectors([Z_AXIS], [ground.up])[0].as_matrix()
    return T_level_map


def _create_cloud(pyramids: list[ImagePyramid], poses: list[np.ndarray]) -> Cloud:
    """Normals that cannot belong to a floor are 0."""
    points, normals, spacings_m = [], [], []
    for pyramid, pose in zip(pyramids, poses):
        level = pyramid.get_level(SAMPLED_LEVEL)
        image_normals = level.pixels[..., NORMAL : NORMAL + 3]
        is_valid = image_normals.any(axis=-1)
        points.append(transform_points(pose, level.camera.unproject(level.depth)[is_valid]))
        can_be_floor = -image_normals[..., 1:2] > MIN_CAMERA_UP_COS
        normals.append((can_be_floor * image_normals)[is_valid] @ pose[:3, :3].T)
        spacings_m.append(level.depth.mean() / level.camera.fx)
    count = sum(map(len, points))
    return Cloud(
        np.concatenate(points),
        np.concatenate(normals),
        color=np.zeros((count, 3), np.uint8),
        labels=np.zeros(count, np.uint16),
        confidence=np.zeros(count, np.float32),
        measured=np.ones(count, bool),
        spacing=float(np.mean(spacings_m)),
    )
